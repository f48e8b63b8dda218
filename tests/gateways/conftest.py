import pytest
import pytest_asyncio

from tests.support.site import new_address, new_site


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def site(request, tmp_path_factory):
    """One dripgate for a module, with the module's SETTINGS."""
    async with new_site(tmp_path_factory) as site:
        site.dripgate = await site.start_dripgate(request.module.SETTINGS)
        yield site


@pytest.fixture
async def own_site(tmp_path_factory):
    """For one test, with only the app running."""
    async with new_site(tmp_path_factory) as site:
        yield site


@pytest.fixture
def client():
    return new_address()
