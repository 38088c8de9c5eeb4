import pytest

pytest.register_assert_rewrite("tests.fuzzing", "tests.helpers")
