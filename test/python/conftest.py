import os
import re
import subprocess
import sys
import textwrap
import threading
import types
import weakref

import numpy as np
import pytest

import weft
from weft import _fitting, _native
from weft._build import CUDA_MAJOR
from weft._router import Router

# JAX would take most of the GPU's memory for itself.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def pytest_addoption(parser):
    parser.addoption("--all-samples", action="store_true", help="check the backend on all of PyTorch's OpInfo samples")


def pytest_collection_modifyitems(items):
    if not weft.has_gpu():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="there is no GPU"))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Nothing here reads or fills the user's plan cache."""
    os.environ.setdefault("WEFT_CACHE_DIR", str(tmp_path_factory.mktemp("plan_cache")))


@pytest.fixture
def random():
    """Makes seeded NumPy arrays."""
    generator = np.random.default_rng(0)
    return lambda *dims, dtype=np.float32: np.asarray(generator.standard_normal(dims)).astype(dtype)


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    module.manual_seed(0)
    return module


@pytest.fixture
def cuda(torch):
    """PyTorch, if it has the GPU."""
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    return torch


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Runs a PyTorch test on the reference and on the GPU."""
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return request.param


class MockWeights:
    """It keeps the arrays themselves."""

    alive = None  # a weak set, in each test

    def __init__(self):
        self.views = {}
        self.alive.add(self)

    @staticmethod
    def create(device, is_frozen, options):
        return MockWeights()

    def set(self, name, view, stream):
        self.views[name] = view

    def names(self):
        return sorted(self.views)


class MockPlan:
    """Stands for a native plan where there is no GPU, and runs on the reference."""

    def __init__(self, graph, constants, sizes=None, is_exact=True):
        self.graph, self.constants, self.sizes, self.is_exact = graph, dict(constants), dict(sizes or {}), is_exact
        self.exact = []

    @staticmethod
    def compile(graph, device, options, constants):
        graph, weights, own = graph.copy(), options["weights"] or MockWeights(), MockWeights()
        own.views = dict(constants)
        shared = {
            key: weights.views[name] for key in graph.inputs() if (name := graph.tensor(key).name) in weights.views
        }
        _fitting.fit_strides(graph, shared | own.views)
        plan = MockPlan(graph, shared | own.views, is_exact=not graph.ranges())
        plan.copies = weights, own
        return plan

    def at(self, sizes):
        return MockPlan(self.graph, self.constants, sizes, sizes in self.exact)

    def specialize(self, sizes):
        self.exact += [sizes] * (sizes not in self.exact)
        return self.at(sizes)

    def steps(self):
        """A convolution with ranges is a last resort, as it is in f32."""
        is_last_resort = not self.is_exact and "= conv_" in self.graph.describe()
        return [([], "", "generated", "", "", 0, 0, 0, None, [], is_last_resort)]

    def describe(self):
        return f"ready at {len(self.exact)} sizes"

    def to_json(self):
        if not self.is_exact:
            raise weft.Error("the result of at cannot be saved")


class MockWiring(_native.Wiring):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.arguments = arguments


class MockRoute:
    def __init__(self, plan, wiring, written):
        _, ids, allocators, view_of = wiring.arguments
        given = len(ids) - len(allocators)
        wiring = MockWiring(plan.graph, [*ids[:given], *plan.constants, *ids[given:]], allocators, view_of)
        self.plan, self.route = plan, _native.ReferenceRoute(plan.graph, wiring, plan.sizes)

    def run(self, arrays, handle):
        return self.route.run((*arrays, *self.plan.constants.values()), handle)

    def profile(self, arrays):
        return self.plan


class Gpu:
    """Runs host arrays on plans, and tells what was compiled for them."""

    def __init__(self, monkeypatch, plan_type):
        self.compiled = []  # "ranged" or "fixed" for each plan
        self._monkeypatch = monkeypatch

        def record(graph, *rest):
            self.compiled.append("ranged" if graph.ranges() else "fixed")
            return plan_type.compile(graph, *rest)

        monkeypatch.setattr(_native, "Plan", types.SimpleNamespace(compile=record))

    def call(self, function, *arguments, **keywords):
        """Calls a graph or a `weft.function` as arrays on the GPU would."""
        with self._monkeypatch.context() as patch:
            patch.setattr(Router, "_gpu", 0)
            return function(*arguments, **keywords)

    @staticmethod
    def count_copies():
        """Of constants, in plans and weights that are alive. Only for the mock."""
        return sum(bool(it.views) for it in MockWeights.alive)

    @staticmethod
    def count_exact(plan):
        return int(re.search(r"ready at (\d+) size", str(plan))[1])

    @staticmethod
    def runs_exact(plan, *arrays):
        try:
            plan.profile(*arrays).to_json()
        except weft.Error as error:
            assert "cannot be saved" in str(error)
            return False
        return True


@pytest.fixture(params=["mock", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request, monkeypatch):
    """Runs a test of which plans calls take: on the GPU, and on plans that the reference stands in for."""
    if not CUDA_MAJOR:
        pytest.skip("built without CUDA")
    if request.param == "real":
        return Gpu(monkeypatch, _native.Plan)
    monkeypatch.setattr(weft, "has_gpu", lambda: True)
    monkeypatch.setattr(_native, "current_device", lambda: 0)
    monkeypatch.setattr(_native, "StagedRoute", MockRoute)
    monkeypatch.setattr(_native, "Weights", MockWeights)
    monkeypatch.setattr(MockWeights, "alive", weakref.WeakSet())
    monkeypatch.setattr(_native, "Wiring", MockWiring)
    return Gpu(monkeypatch, MockPlan)


def writable(array):
    """Without autograd's view of it."""
    return array.data if hasattr(array, "requires_grad") else array


def poison(results):
    for array in results if isinstance(results, tuple | list) else [results]:
        if not hasattr(array, "at"):  # JAX's cannot be written
            writable(array)[...] = float("nan") if "float" in str(array.dtype) else 113


@pytest.fixture
def launches():
    """Yields the results of `run` again and again. Every test that runs a plan checks it in such a loop.

    Before each run but the first, the elements of each of `inputs` are shuffled in place, and the last results are
    poisoned. So a step that reads too early, or writes too little, does not find the right values left over.
    On a GPU's own arrays there are enough runs for the addresses to recur, so that the last ones are a CUDA graph's.
    """
    generator = np.random.default_rng(1)

    def launch(run, *inputs, count=None):
        is_on_gpu = any("cuda" in str(getattr(array, "device", "")).lower() for array in inputs)
        for index in range(count or (24 if is_on_gpu else 3)):
            for array in map(writable, inputs if index else ()):
                elements = array.reshape(-1)
                array[...] = elements[generator.permutation(len(elements))].reshape(array.shape)
            results = run()
            yield results
            poison(results)

    return launch


@pytest.fixture
def run_python():
    """Runs a program in a new process, and returns what it printed."""

    def run(program):
        done = subprocess.run([sys.executable, "-c", textwrap.dedent(program)], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture
def releases_the_gil():
    """Whether another thread gets a turn during some calls, while Python forces no switch."""

    def probe(function, calls):
        function()
        turns, stop = [], threading.Event()

        def count():
            while not stop.wait(1e-5):
                turns.append(None)

        thread, interval = threading.Thread(target=count), sys.getswitchinterval()
        sys.setswitchinterval(100)
        try:
            thread.start()
            before = len(turns)
            for _ in range(calls):
                function()
            return len(turns) > before
        finally:
            stop.set()
            sys.setswitchinterval(interval)
            thread.join()

    return probe
