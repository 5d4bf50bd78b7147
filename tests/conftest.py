from tests import libraries


def pytest_addoption(parser):
    parser.addoption("--check-bounds", action="store_true", help="check every load and store of the kernels")


def pytest_configure(config):
    if config.getoption("--check-bounds"):
        libraries.load("checked")
