"""Start-up constraints on imports. `lint-imports` enforces the layers, from pyproject.toml."""


def test_defining_a_job_loads_neither_arrow_nor_the_driver(run_python):
    script = """
        import inspect, sys
        from mapfold import Configuration, Job, Mapper, Reducer, argument_parser, batch

        Job(mapper=Mapper, reducer=batch(lambda keys, values: (keys, values)))
        inspect.signature(Job)
        print({"numpy", "pyarrow", "llvmlite", "mapfold.driver.handle"} & sys.modules.keys())
    """
    assert run_python(script=script).stdout == "set()\n"


def test_the_first_run_uses_prespawned_workers_and_its_driver_never_loads_llvm(run_python, write_file):
    write_file("line\n")
    script = """
        import logging, sys
        from mapfold import Job

        logging.basicConfig(level=logging.DEBUG)
        Job().run("in.txt", "out")
        print("llvmlite.binding" in sys.modules)
    """
    process = run_python(script=script)
    assert process.stdout == "False\n"
    assert "using 1 prespawned workers" in process.stderr


def test_a_rejected_first_run_leaves_no_prespawned_worker(run_python):
    script = """
        import contextlib, psutil
        from mapfold import Job

        with contextlib.suppress(TypeError):
            Job().run({"not": "a path"})
        print(psutil.Process().children())
    """
    assert run_python(script=script).stdout == "[]\n"


def test_the_command_can_start_its_workers_before_loading_arrow(run_python):
    process = run_python(
        "-c", "import sys, mapfold.cli.main; print({'numpy', 'pyarrow'} & sys.modules.keys(), dir(mapfold)[0])"
    )
    assert process.stdout == "set() Batch\n"


def test_a_node_agent_loads_neither_numpy_nor_arrow(run_python):
    script = """
        import sys
        import mapfold.backends.slurm.agent, mapfold.backends.yarn.container

        print({"numpy", "pyarrow"} & sys.modules.keys())
    """
    assert run_python(script=script).stdout == "set()\n"
