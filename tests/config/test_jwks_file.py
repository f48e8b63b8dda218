"""A JWKS file that is of no use is refused with the cause."""

import pytest

from dripgate.config import ConfigError, parse_config


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{\n"keys": [\n// ours\n]}', "is not JSON (line 3, column 1)"),
        ('{"keys": [{"kty": "rsa"}]}', 'the first needs a "kty" of exactly RSA'),
        ('{"keys": [{"kid": "a"}]}', 'the first needs a "kty"'),
        ('{"keys": [{"kty": "RSA", "e": "AQAB"}]}', "the first has a missing or damaged member"),
        ('{"keys": [{"kty": "RSA", "use": "enc"}]}', "the first is not for signatures"),
    ],
)
def test_the_cause_is_named(tmp_path, content, cause):
    path = tmp_path / "jwks.json"
    path.write_text(content)
    with pytest.raises(ConfigError) as error:
        parse_config(f"jwt: {{jwks: '{path}', algorithms: RS256}}\nroutes: [{{respond: {{}}}}]")
    assert cause in str(error.value)
