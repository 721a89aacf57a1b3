import pytest

from sglrig.host.importing import command
from sglrig.plan import make_plan
from tests.support.trees import write_files


@pytest.fixture
def imported(tmp_path, capsys):
    """Imports files, and returns the plan of the printed host file, with the notes."""

    def run(files, card="rtx-a6000", named=None):
        write_files(tmp_path, files)
        command.run([str(tmp_path / name) for name in named or files], "root@box", card)
        out, err = capsys.readouterr()
        (tmp_path / "imported.yml").write_text(out)
        return make_plan(str(tmp_path / "imported.yml")), err

    return run
