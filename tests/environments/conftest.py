import pytest
from support import one_case
from wheel_index import add_torch_family, index, no_settings  # noqa: F401

from repro.environments.choice import EnvironmentChoice
from repro.environments.provisioner import Provisioner


@pytest.fixture
def plan(index, script):  # noqa: F811
    add_torch_family(index)

    def make(source, *specs, variant=None, **options):
        provisioner = Provisioner(EnvironmentChoice.of({"with_": specs, **options}), print)
        return provisioner.locker.lock(
            provisioner.requirements(one_case(str(script(source)), variant=variant))
        )

    return make
