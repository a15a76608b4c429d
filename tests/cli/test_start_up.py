import subprocess
import sys


def test_status_loads_neither_a_model_library_nor_the_settings(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "trustfed", "status", "--state", tmp_path]
    lines = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    loaded = {line.rpartition("|")[2].strip() for line in lines}
    assert "trustfed_server.status" in loaded
    assert not loaded & {"torch", "grpc", "pydantic"}
