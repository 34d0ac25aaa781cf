import json
from contextlib import suppress

import psutil

from covey.launchers import Job, create
from tests.launchers.engines.ray import Ray
from tests.launchers.suite import EngineSuite, eventually


class TestRay(EngineSuite):
    engine_type = Ray

    def test_the_runtime_environment_reaches_ray_and_a_name_used_again_has_a_log_of_its_own(self, bench):
        (bench.folder / "code").mkdir()
        (bench.folder / "code" / "train.sh").write_text(r'printf "%s \377\r\n" "$MODE"')
        runtime_env = {"working_dir": str(bench.folder / "code"), "env_vars": {"MODE": "uploaded"}}
        launcher = bench.launcher(cpus=0.5, memory="1Mi", runtime_env=runtime_env)
        assert bench.run(launcher, "sh", "train.sh")[1] == b"uploaded \xff\r\n"
        launcher.forget("job")
        assert bench.run(launcher, "echo", "second")[1] == b"second\n"

    def test_an_uploaded_folder_leaves_out_its_workspaces(self, bench):
        code = bench.folder / "code"
        for name in ("train.py", "data.csv", ".covey/admin-token", "ws [1]/covey.db", "ws [1]/admin-token"):
            (code / name).parent.mkdir(parents=True, exist_ok=True)
            (code / name).touch()
        runtime_env = {"working_dir": str(code), "excludes": ["*.csv"]}
        launcher = create(bench.settings | {"runtime_env": runtime_env}, code / "ws [1]" / "jobs")
        assert bench.run(launcher, "ls", "-A")[1] == b"train.py\n"

    def test_the_token_reaches_the_job_and_is_in_no_arguments_nor_plain_in_rays_record(self, bench):
        tokens = {"plain": "covey_open-sesame", "odd": "open-sesame é $HOME '\\c%s"}
        launcher, seen = bench.launcher(), set()

        def look():
            for process in psutil.process_iter():
                with suppress(psutil.Error):
                    seen.add(" ".join(process.cmdline()))
            return all((bench.folder / name).exists() for name in tokens)

        for name, token in tokens.items():
            command = ["sh", "-c", f'printf %s "$COVEY_TOKEN" > draft-{name}; mv draft-{name} {name}']
            launcher.start(Job(name, command, str(bench.folder), {"COVEY_TOKEN": token, "WITNESS": f"in-{name}"}))
        eventually(look, pause=0.01)
        assert {name: (bench.folder / name).read_text() for name in tokens} == tokens
        assert any("in-plain" in arguments for arguments in seen), "Ray's set-up process was missed"
        assert [arguments for arguments in seen if "open-sesame" in arguments] == []
        assert "open-sesame" not in json.dumps(bench.engine.records())
