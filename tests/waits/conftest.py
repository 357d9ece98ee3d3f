import pytest

from tests.pendencies.conftest import site_in
from tests.pendencies.site import QUICK
from tests.processes.site import SERVICES, Site

__all__ = ["site_in"]


@pytest.fixture(scope="module")
def site(request, deploy_for_module):
    """With one slot, so that a wait that held it would stop everything else."""
    services = (*SERVICES, *getattr(request.module, "MORE_SERVICES", ()))
    apps = "tests.waits.app,examples.onboarding"
    hr = request.getfixturevalue("hr")
    return Site(deploy_for_module, services, RETOMA_APP=apps, RETOMA_POOL_SIZE=1, HR_FOLDER=hr, **QUICK)


@pytest.fixture(scope="module")
def hr(tmp_path_factory):
    return tmp_path_factory.mktemp("hr")
