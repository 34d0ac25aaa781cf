"""Well-formed files of each kind that people and their scripts write."""

from tests.compat.experiments import RATE, algorithm, experiment, pairs

_TABLES = [
    "epoch,loss,val_loss\n0,0.5,\n0,,1e-3\n1,nan,N/A\n",
    '"Epoch"; "val loss";note\r\n1;0,5;"a;b"\r\n2;3\r\nloss=1\r\n',
    "a title\nstep\tloss\n1\t0.5\nstep\tloss\tval_loss\n1\t0.5\t\n2\tinf\t1\n",
]
METRICS = {
    "table_of_metrics": _TABLES,
    "lines_of_metrics": [*_TABLES, '{"epoch": 1, "loss": 0.5}\n{\n  "val_loss": 1,\n  "epoch": 2\n}\n', "loss 1\n"],
    "document_of_metrics": [
        '[\n {"loss": 0.5, "epoch": 1},\n {"loss": NaN, "val_loss": "1", "epoch": 2}\n]\n',
        '{\n "Epoch": 2, "log": [{"epoch": 1, "a": {"loss": 1}}, 3], "b": {"loss": null}, "val_loss": [1]\n}\nloss=2',
    ],
    "metrics_by_pattern": ["[1] loss is 0.5\n[2.5] loss is x\repoch is 3\n"],
}

_YAML = [
    "%YAML 1.2\n---\n- &a {x: 1e-3, y: [007, 0x1f, .inf, ~]}\n- <<: *a\n  z: |\n    text\n-\n",
    'a: !!float 1\nb: "\\ud83d\\ude00"\n? [c]\n: 2020-01-31\n---\nd: !!binary aGk=\ne: !!set {f}\ng: !!omap [h: 1]\n',
]
_CSV = [
    'name,lr,day,ok\n"a ""b""",1e-3,2020-01-31,true\n007,,2020-02-01T12:00Z,FALSE\n',
    "sep=;\n# a title\n\n;price;share;day\n0;1.234,5;12 %;31.01.2020\n1;(7);N/A;1 Feb 2020\n",
    "a\tb\n1\t[1, 2]\n$2\t{}\n\nTotal\t3\n",
]
_JSON = ['[{"a": 1.5e3, "b": [null, "\\u00e9"]},\n 2,\n "three"]\n', '// tasks\n{"a": NaN},\n{"a": {"b": 1}}\n[1]\n']
TASKS = {
    "csv_tasks": _CSV,
    "json_tasks": _JSON,
    "unnamed_tasks": [_CSV[0], _JSON[1], "- a: 1\n"],
    "yaml_tasks": _YAML,
    "yaml_documents": _YAML,
}

_CONTAINER = {
    "image": "trainer",
    "args": ["--log=/out/log", "$(A)"],
    "env": pairs(A="${trialParameters.r}"),
    "resources": {"limits": {"cpu": "500m", "memory": "1Gi", "nvidia.com/gpu": 1}},
    "volumeMounts": [{"name": "data", "mountPath": "/data"}],
}
_LAYERS = {"name": "n", "parameterType": "int", "feasibleSpace": {"min": "1", "max": "9", "step": "2"}}
_KIND = {"name": "--kind", "parameterType": "categorical", "feasibleSpace": {"list": ["a", "1"]}}
SPECS = [
    {
        "command": "train {lr}",
        "objective": {"metric": "loss", "direction": "minimize", "goal": 0.1, "use": "best", "step": "epoch"},
        "parameters": {
            "lr": {"type": "float", "low": 1e-5, "high": 1, "log": True, "distribution": "normal", "std": 2},
            "kind": {"choices": ["a", "(1, 2)", None, [1]]},
            "layers": {"type": "int", "low": 1, "high": 9, "step": 2, "when": {"kind": ["a"]}},
            "drop": {"type": "float", "low": 0, "high": 0.5, "step": 0.1, "when": {"layers": 3}},
        },
        "early_stopping": {"name": "asha", "eta": 2},
        "collect": {"file": "m.csv", "patterns": ["(?P<loss>[0-9.]{1,9})"]},
    },
    {
        "function": "train:run",
        "objective": [{"metric": "loss", "direction": "minimize"}, {"metric": "size", "direction": "maximize"}],
        "constraints": {"latency": {"min": 0, "max": 20.5}},
        "parameters": {"x": {"type": "float", "low": -1, "high": 1, "distribution": "normal", "mean": 0}, "y": 1},
        "max_time": "1d 2.5h",
        "launcher": {"memory": "1.5Gi", "gpus": 0.5, "env": {"A": 1}, "engines": {"slurm": {"options": {"qos": "a"}}}},
    },
    {
        "objective": {"metric": "loss", "direction": "minimize"},
        "parameters": {"n": {"type": "int", "low": 1, "high": 8}},
    },
    experiment(
        _CONTAINER,
        {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]},
        {"backoffLimit": 1, "activeDeadlineSeconds": 60},
        earlyStopping=algorithm("medianstop", start_step="2"),
        metricsCollectorSpec={
            "collector": {"kind": "File"},
            "source": {"fileSystemPath": {"path": "/out/log"}, "filter": {"metricsFormat": ["(\\w+)=(\\S+)"]}},
        },
    ),
    experiment(
        algorithm=algorithm("hyperband", resource_name="n", r_l="9", eta="3"), parameters=[RATE, _LAYERS, _KIND]
    ),
    {
        "optimizationtype": 1,
        "objectivevaluename": "loss",
        "parameterconfigs": {"configs": [{"name": "--lr", "parametertype": 1, "feasible": {"min": 0.1, "max": 1}}]},
        "suggestalgorithm": "grid",
        "suggestionparameters": pairs(DefaultGrid=2, MaxParallel=2),
        "command": ["train", "{{TRIAL_ID}}"],
        "mount": {"pvc": "data", "path": "/data"},
    },
]
