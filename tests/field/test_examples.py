"""The examples that come with the command hold against the usual dodges.

tests/test_docs_dodged.py tries every example with every dodge.
"""

import re

import pytest

from tests.support.examples import examples_in, rigged, root_under_test


@pytest.fixture(scope="module")
def root():
    return root_under_test()


def example(root, start):
    return next(settings for name, settings in examples_in(root).items() if name.startswith(start))


async def test_the_manuals_bearer_map_counts_a_token_however_it_is_spelt(launch, root):
    proxy = await launch(rigged(example(root, "matching.md: free"), ["per_token"]))
    spellings = ["Bearer t-1", "bearer t-1", "Bearer  t-1"]
    answers = [await proxy.get(headers={"Authorization": each}) for each in spellings]
    assert [answer.status for answer in answers] == [200, 429, 429]


async def test_the_manuals_login_regex_covers_a_suffix(launch, root):
    regex = re.search(r"~\* \^/login[^`',]*", (root / "docs/matching.md").read_text())[0]
    proxy = await launch(f"""
        zones: {{login: {{key: $remote_addr, rate: 1r/h}}}}
        routes: [{{respond: {{}}}}, {{path: '{regex}', respond: {{}}, limits: login}}]
    """)
    targets = ["/login", "/LOGIN/", "/login.json"]
    assert [(await proxy.get(each, method="POST")).status for each in targets] == [200, 429, 429]


async def test_the_recipe_for_quotas_gives_an_invented_key_no_quota_of_its_own(launch, root):
    proxy = await launch(rigged(example(root, "api-quotas.yaml"), ["daily"]))
    keys = ["invented-1", "invented-2", "example-key-1"]
    answers = [await proxy.get(headers={"X-Api-Key": key}) for key in keys]
    assert [answer.status for answer in answers] == [200, 429, 200]
