from tests.stores.contract.conftest import store_fixture

__all__ = ["store_fixture"]
