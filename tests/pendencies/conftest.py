import pytest

from tests.pendencies.site import QUICK, Site


@pytest.fixture(scope="module")
def quick(deploy_for_module):
    return deploy_for_module("reception", "pendency", env=QUICK)


@pytest.fixture
def site_in():
    sites = []

    def make(deployment, devices=1):
        sites.append(Site(deployment, devices))
        return sites[-1]

    yield make
    for site in sites:
        site.gateway.go_offline()
