import pytest

from tests.processes.site import Site


@pytest.fixture(scope="module")
def site(deploy_for_module):
    return Site(deploy_for_module)
