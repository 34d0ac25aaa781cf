"""Files that change between reads, each of which is made by a driver that has just adopted the job."""

import json

import pytest

from covey.pools.workers.metric_lines import Turn
from covey.studies.workers.collecting import Reader
from covey.studies.workers.metric_files import MetricFiles
from tests.studies.workers.reading import curve, handed_over, spec_for


class Follower:
    def __init__(self, path, *others):
        self.path, self.reports = path, []
        self.reader = Reader(spec_for("val_loss", *others, step="epoch"), MetricFiles(path).survey())

    def read(self, *, final=False):
        while True:
            files, self.reader = MetricFiles(self.path), handed_over(self.reader)
            self.reports += files.read(self.reader, Turn(-1), final=final)
            if not files.is_behind:
                return curve(self.reports, "val_loss")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.csv", "epoch,loss,val_loss\r\n0,9,0.5\r\n1,8,NA\r\n2,7,0.25\r\n"),
        ("training.log", "epoch;loss;val_loss\n0;9;0.5\n\n2;7;0.25"),
        ("m.csv", '\ufeff"Epoch", "val_loss",note\n0, 0.5,"a,b"\n,,\n"Epoch", "val_loss",note\n2.0,.25,\n'),
        ("m.tsv", "my run\nval_loss\tepoch\n0.5\t0\n0.25\t2\n"),
        ("m.csv", "epoch=0,val_loss=0.5\nepoch=2,val_loss=0.25\n"),
    ],
)
def test_a_table_is_read_by_its_headings(tmp_path, name, text):
    follower = Follower(tmp_path / name)
    (tmp_path / name).write_bytes(text.encode())
    assert (follower.read(final=True), follower.reader.notices) == ([(0, 0.5), (2, 0.25)], [])


def test_a_table_that_is_written_again_with_a_new_column_gives_each_row_once(tmp_path):
    follower, path = Follower(tmp_path / "**" / "metrics.csv", "loss"), tmp_path / "logs[1]/version_0/metrics.csv"
    path.parent.mkdir(parents=True)
    wider = "epoch,loss,step,val_loss\n0,9,4,\n0,8,9,\n0,,9,0.5\n1,7,14,\n1,,19,0.25\n"
    for text in ["epoch,loss,step\n0,9,4\n0,8,9\n", *(wider[:end] for end in range(len(wider) + 1))]:
        path.write_text(text)
        follower.read()
    assert follower.read(final=True) == [(0, 0.5), (1, 0.25)]
    assert curve(follower.reports, "loss") == [(0, 9), (0, 8), (1, 7)]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "document",
    [
        lambda history: history,
        lambda history: history[-1],
        lambda history: {"log_history": history, "epoch": history[-1]["epoch"]},
        lambda history: {
            "history": [{"eval": {"val_loss": each["val_loss"]}, "epoch": each["epoch"]} for each in history]
        },
    ],
    ids=["a list", "the latest", "a state", "nested"],
)
def test_json_that_is_dumped_after_each_epoch_gives_each_value_once_and_at_its_own_step(tmp_path, document, indent):
    follower, history = Follower(tmp_path / "m.json"), []
    for epoch, loss in enumerate([0.5, 0.5, 0.25]):
        history.append({"val_loss": loss, "epoch": epoch})
        text = json.dumps(document(history), indent=indent) + "\n"
        for written in ("", text[: len(text) // 2], text):
            follower.path.write_text(written)
            found = follower.read()
        assert found == [(each["epoch"], each["val_loss"]) for each in history]
    assert (follower.read(final=True), follower.reader.notices) == (found, [])


@pytest.mark.parametrize(
    ("document", "values", "doubts"),
    [
        ({"val_loss": 1, "best": {"val_loss": 2}}, [1], []),
        ({"a": {"val_loss": 1}, "b": {"val_loss": 2}}, [1, 2], ["'val_loss' fits both 'a.val_loss' and 'b.val_loss'"]),
        ({"val_loss": [1, 2]}, [], ["the table has '[1.0, 2.0]' for 'val_loss'"]),
    ],
)
def test_a_name_that_fits_several_numbers_of_a_json_file_is_not_settled_in_silence(tmp_path, document, values, doubts):
    follower = Follower(tmp_path / "m.json")
    follower.path.write_text(json.dumps(document, indent=2))
    assert [value for _, value in follower.read(final=True)] == values
    assert [notice.text.partition(", which")[0].partition(", so")[0] for notice in follower.reader.notices] == doubts


def test_a_result_beside_its_history_is_the_last_value_however_often_the_file_was_read(tmp_path):
    follower = Follower(tmp_path / "m.json")
    for losses in ([1], [1, 2]):
        history = [{"val_loss": loss} for loss in losses]
        follower.path.write_text(json.dumps({"val_loss": min(losses), "history": history}, indent=2))
        assert follower.read()[-1][1] == 1


def test_a_table_that_is_replaced_by_its_latest_row_gives_each(tmp_path):
    follower = Follower(tmp_path / "m.csv")
    for epoch in range(3):
        follower.path.write_text(f"epoch,val_loss\n{epoch},1\n")
        follower.read()
    assert follower.read() == [(0, 1), (1, 1), (2, 1)]


@pytest.mark.parametrize(("name", "mode"), [("0.csv", "a"), ("0.csv", "w"), ("1.csv", "w")])
def test_what_a_pattern_matched_before_the_job_does_not_count(tmp_path, name, mode):
    (tmp_path / "0.csv").write_text("epoch,val_loss\n0,9\n")
    follower = Follower(tmp_path / "*.csv")
    assert follower.read() == []
    with (tmp_path / name).open(mode) as file:
        file.write("epoch,val_loss\n" * (mode == "w") + "1,0.5\n")
    assert (follower.read(), follower.reader.notices) == ([(1, 0.5)], [])


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["epoch;val_loss\n0;0,5\n"], "has '0,5' for 'val_loss', which is not a number"),
        (["epoch,val_loss\n0,0,5\n"], "one cell for each of its 2 headings"),
        (["epoch,val_loss\n0,1\n"] * 2, "their curves are mixed"),
    ],
)
def test_a_doubtful_table_says_so(tmp_path, texts, expected):
    follower = Follower(tmp_path / "*.csv")
    for number, text in enumerate(texts):
        (tmp_path / f"{number}.csv").write_text(text)
    follower.read()
    assert [expected in notice.text for notice in follower.reader.notices] == [True]
