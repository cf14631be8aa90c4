"""Describe Delta's public surface, and compare it with that of a release.

A surface maps names such as "python > analyze > nfft" to the facts that users rely on, such as
{"position": 2, "default": "512"}. Each function in PARTS describes one part. It is given a launcher
whose folder holds a copy of the samples.
"""

import inspect
import json
import re
import sys
import tomllib
from importlib.metadata import EntryPoint
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import ProxyHandler, build_opener

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

import delta
from tests.formats.samples import FS, NFFT, settings
from tests.support.processes import free_port, hop, wait_for

ROOT = Path(delta.__file__).parents[1]
SEPARATOR = " > "

# These facts are lists that may gain members.
LISTS = ("values", "types", "bases", "passed")
# These facts restrict what a user may give. They may be lifted, but not added or tightened.
LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minItems")
UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxItems", "maxLength")
RESTRICTIONS = ("required", "choices", *LOWER_BOUNDS, *UPPER_BOUNDS)

SPECIAL_METHODS = ("__enter__", "__exit__", "__getitem__", "__iter__")

# A server cannot be asked what it offers, so these are tried. Add new ones before a recording.
MODULES = ("delta", "delta.generator", "delta.middleman", "delta.processor")
ROUTES = ("/", "/plotly.js", "/api/runs", "/api/run", "/api/views", "/api/modes", "/api/frame")
QUERY = {
    "run": "ecei",
    "time_s": "0,0.01",
    "band_hz": "5000,8000",
    "ref": "1204",
    "cmp": "1304",
    "channel": "1204",
    "analysis": "signal",
    "at_s": "0.002",
    "fill": "true",
    "views": "fates",
    "preview": "true",
    "nfft": "64",
    "preprocess": "[]",
}
VIEWS = (
    *("spectrogram", "traces", "window_traces", "modes", "fates", "bad_channels", "result"),
    *("power_map", "coherence_map", "velocity_map"),
    *("coherence_image", "phase_image", "correlation_image"),
    *("pair_power", "pair_coherence", "pair_phase", "pair_correlation"),
    *("movie", "queue", "stft", "ranks"),
)

PLUGIN = """\
import numpy as np
import delta

def source(path, shot):
    return {"data": np.arange(2048.0).reshape(2, -1), "fs": 1e3}

@delta.output(unit="1")
def analysis(chunk):
    return chunk.signal[:, 0]
"""
PLUGIN_ENTRY_POINTS = """\
[delta.sources]
plugged_source = plugin:source
[delta.analyses]
plugged_analysis = plugin:analysis
"""


def write(surface, path):
    """Write a surface as JSON with one name on each line, so that it can be reviewed."""
    lines = [f"{json.dumps(name)}: {json.dumps(facts)}" for name, facts in surface.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def breaking_changes(released, current):
    """Return a sentence for each change that could break a user of the released surface."""
    changes = []
    for name, facts in released.items():
        if name not in current:
            changes.append(f"{name} is gone")
            continue
        for fact in facts | current[name]:
            if not is_compatible(fact, facts, current[name]):
                then, now = facts.get(fact, "absent"), current[name].get(fact, "absent")
                changes.append(f"{name}: {fact} was {then} and is {now}")
    for name, facts in current.items():
        parent = name.rpartition(SEPARATOR)[0]
        if name not in released and parent in released and facts.get("required"):
            changes.append(f"{name} is new and required")
    return changes


def is_compatible(fact, released, current):
    """Say whether one fact about one name still holds for its users."""
    if fact not in released:
        return fact not in RESTRICTIONS
    if fact not in current:
        return fact in RESTRICTIONS
    then, now = released[fact], current[fact]
    if fact in (*LISTS, "choices"):
        return set(then) <= set(now)
    if fact in LOWER_BOUNDS:
        return now <= then
    if fact in UPPER_BOUNDS:
        return now >= then
    return now == then


def join(*names):
    return SEPARATOR.join(map(str, names))


def describe_function(name, function):
    """Describe a function, or a bound method, and each of its parameters."""
    found = {name: {"callable": True}}
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            found[join(name, "*" if parameter.kind == parameter.VAR_POSITIONAL else "**")] = {}
            continue
        facts = found[join(name, parameter.name)] = {"passed": []}
        if parameter.kind != parameter.KEYWORD_ONLY:
            facts["passed"].append("by position")
            facts["position"] = position
        if parameter.kind != parameter.POSITIONAL_ONLY:
            facts["passed"].append("by name")
        if parameter.default is parameter.empty:
            facts["required"] = True
        else:
            facts["default"] = repr(parameter.default)
    return found


def describe_object(name, instance):
    """Describe an object's public members. Users never call these classes' constructors."""
    found = {name: {}}
    inherited = dir(tuple) if isinstance(instance, tuple) else []
    for member in sorted(set(dir(instance)) - set(inherited)):
        if member in SPECIAL_METHODS:
            found[join(name, member)] = {"callable": True}
        elif member.startswith("_"):
            continue
        elif inspect.isfunction(getattr(type(instance), member, None)):
            found |= describe_function(join(name, member), getattr(instance, member))
        else:
            found[join(name, member)] = {"callable": False}
    for position, field in enumerate(getattr(instance, "_fields", ())):
        found[join(name, field)]["position"] = position
    return found


def describe_result(name, result):
    """Describe the variables, coordinates and attributes of an xarray object."""
    found = {name: {"type": type(result).__name__, "values": sorted(result.attrs)}}
    if found[name]["type"] == "DataArray":
        found[name]["dimensions"] = list(result.dims)
    for key, variable in {**result.coords, **getattr(result, "data_vars", {})}.items():
        found[join(name, key)] = {"dimensions": list(variable.dims)}
    return found


chunks_seen = []


@delta.output(unit="1", over="pair")
def keep_chunk(chunk):
    """Keep the chunk, since only an analysis is ever given one."""
    chunks_seen.append(chunk)
    return np.zeros(len(chunk.ref))


def python_interface(launch):
    """Describe the names in `delta.__all__`, and the objects that they return."""
    delta.analyze(np.eye(2, 4 * NFFT), FS, NFFT, analyses=f"{__name__}:keep_chunk")
    run = delta.open_run(launch.folder / "runs", "ecei")
    live = launch.config("producer.json", transport={"engine": "HDF5", "path": "scratch"})
    with delta.open_stream(live, FS, 1) as stream:
        instances = {"Chunk": chunks_seen.pop(), "Run": run, "Stream": stream}

    found = {join("python", "__version__"): {}} if delta.__version__ else {}
    for name in delta.__all__:
        member, key = getattr(delta, name), join("python", name)
        if name in instances:
            assert isinstance(instances[name], member)
            found |= describe_object(key, instances[name])
        elif inspect.isclass(member):
            bases = [base for base in member.__mro__[1:-1] if base.__name__ in delta.__all__]
            bases += [base for base in member.__mro__[1:-1] if base.__module__ == "builtins"]
            found[key] = {"bases": [base.__name__ for base in bases]}
        else:
            found |= describe_function(key, member)

    entry = run.ledger[1]
    found |= describe_object(join("python", "Run.ledger[]"), entry)
    found |= describe_object(join("python", "Run.ledger[].timings[]"), entry.timings[0])
    found |= describe_object(join("python", "Stream.status"), stream.status)
    results = {"channels": run.channels, "summary": run.summary, "images()": run.images("1204")}
    for method in ("average", "modes", "power_map", "coherence_map", "velocity_map"):
        results[f"{method}()"] = getattr(run, method)()
    for name, result in results.items():
        found |= describe_result(join("python", f"Run.{name}"), result)
    return found


def describe_command(name, command):
    """Describe a click command: its arguments, each spelling of its flags, and its subcommands."""
    found, position = {name: {}}, 0
    for parameter in command.params:
        about = parameter.to_info_dict()
        facts = {"takes": 0 if about.get("is_flag") else about["nargs"]}
        if about["required"]:
            facts["required"] = True
        else:
            facts["default"] = str(about["default"])
        if about["multiple"]:
            facts["repeatable"] = True
        for theirs, ours in [("choices", "choices"), ("min", "minimum"), ("max", "maximum")]:
            if about["type"].get(theirs) is not None:
                facts[ours] = about["type"][theirs]
        if about["param_type_name"] == "argument":
            position += 1
            found[join(name, f"argument {position}")] = facts
        else:
            found |= {join(name, flag): facts for flag in about["opts"] + about["secondary_opts"]}
    for word, subcommand in sorted(getattr(command, "commands", {}).items()):
        found |= describe_command(join(name, word), subcommand)
    return found


def commands(launch):
    """Describe the console scripts, and what `python -m` offers in each module's help."""
    found = {}
    scripts = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
    for name, target in scripts.items():
        script = EntryPoint(name, target, "console_scripts").load()
        found |= describe_command(join("commands", name), script)
    helps = {module: launch.start(sys.executable, "-m", module, "-h") for module in MODULES}
    for module, command in helps.items():
        offered = re.findall(r"^  (?:-h, )?([a-z_-]+)", command.ends_with(0).out, re.MULTILINE)
        found[join("commands", f"python -m {module}")] = {"values": sorted(set(offered))}
    return found


def describe_schema(name, schema, definitions):
    """Describe one value of a JSON Schema, and all values inside it."""

    def forms_of(schema):
        if "$ref" in schema:
            return [schema, *forms_of(definitions[schema["$ref"].rpartition("/")[2]])]
        return [schema, *(form for each in schema.get("anyOf", []) for form in forms_of(each))]

    forms = forms_of(schema)
    is_section = any("properties" in form for form in forms)
    facts, inner, types, values = {}, {}, set(), set()
    for form in forms:
        kind = form.get("type", [])
        types.update([kind] if isinstance(kind, str) else kind)
        values.update(form.get("enum", []), form.get("examples", []))
        facts |= {bound: form[bound] for bound in LOWER_BOUNDS + UPPER_BOUNDS if bound in form}
        # A section's default only repeats those of its keys, and grows with them.
        if "default" in form and not (is_section and isinstance(form["default"], dict)):
            facts["default"] = form["default"]
        if form.get("type") is None:
            continue
        members = dict(form.get("properties", {}))
        members |= {f"[{i}]": item for i, item in enumerate(form.get("prefixItems", []))}
        members |= {"[]": form.get("items"), "*": form.get("additionalProperties")}
        for key, member in members.items():
            if isinstance(member, dict):
                inner |= describe_schema(join(name, key), member, definitions)
        for key in form.get("required", []):
            inner[join(name, key)]["required"] = True
    lists = {"types": sorted(types), "values": sorted(values)}
    return {name: {key: each for key, each in lists.items() if each} | facts} | inner


def config_keys(launch):
    """Describe every key of the schema that the `schema` command prints."""
    schema = json.loads(launch.delta("schema").ends_with(0).out)
    return describe_schema("config", schema, schema["$defs"])


def environment_variables(launch):
    """Describe the variables that the manual names and the package mentions."""

    def names_in(paths):
        return {name for path in paths for name in re.findall(r"DELTA_[A-Z_]+", path.read_text())}

    names = names_in(ROOT.glob("docs/**/*.md")) & names_in(ROOT.glob("delta/**/*.py"))
    return {join("environment", name): {} for name in sorted(names)}


def entry_point_groups(launch):
    """Describe the groups through which a package can add a source and an analysis."""
    # `python -m` looks for packages in the working folder too.
    (launch.folder / "plugin.py").write_text(PLUGIN)
    (about := launch.folder / "plugin-1.dist-info").mkdir()
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: plugin\nVersion: 1\n")
    (about / "entry_points.txt").write_text(PLUGIN_ENTRY_POINTS)
    config = launch.config(
        source={"kind": "plugged_source"},
        transport={"engine": "HDF5"},
        analysis=["plugged_analysis"],
    )
    launch.delta("check", "--config", config).ends_with(0)
    return {join("entry points", group): {} for group in ("delta.analyses", "delta.sources")}


def fetch(url):
    """Return a page's text, or None if the server refuses the request or is not there yet."""
    try:
        with build_opener(ProxyHandler({})).open(url) as response:
            return response.read().decode()
    except HTTPError as error:
        error.close()
    except URLError:
        pass
    return None


def dashboard_routes(launch):
    """Describe the routes that a dashboard answers, and the query parameters that each accepts."""
    server = launch.delta("serve", "runs", "--port", 0)
    wait_for(lambda: server.out.endswith("\n") or server.process.poll() is not None, "the address")
    address, found = server.out.strip().removesuffix("/"), {}

    def answers(route, query):
        text = "&".join(f"{key}={value}" for key, value in query.items())
        return fetch(f"{address}{route}?{text}") is not None

    for route in ROUTES:
        tries = [{key: QUERY[key] for key in keys} for keys in ([], ["run"], ["run", "views"])]
        least = next((query for query in tries if answers(route, query)), None)
        if least is None:
            continue
        found[join("dashboard", route)] = {}
        for key, value in QUERY.items() if route.startswith("/api/") else ():
            if answers(route, least | {key: value}):
                found[join("dashboard", route, key)] = {"required": True} if key in least else {}
    views = [view for view in VIEWS if answers("/api/views", {"run": "ecei", "views": view})]
    found.get(join("dashboard", "/api/views", "views"), {})["values"] = views
    return found


def metrics(launch):
    """Describe what a middleman and a processor count, while they wait for a stream's end."""
    for step in ("chunk-000002.h5", "end.h5"):
        next(launch.folder.glob(f"streams/HDF5/*/{step}")).unlink()
    relay = settings(relay=hop(), spool__path="scratch")
    ports = {role: free_port() for role in ("middleman", "processor")}
    roles = [launch.role(role, "ecei.json", *relay, "--metrics", ports[role]) for role in ports]

    def has_three_entries():
        assert all(role.process.poll() is None for role in roles), [role.log for role in roles]
        has_run = any(launch.folder.glob("runs/22289-*/run.json"))
        return has_run and delta.open_run(launch.folder / "runs").counts["missing"] == 1

    def counts_three_entries():
        page = fetch(f"http://127.0.0.1:{ports['processor']}/metrics")
        counts = re.findall(r'="(?:stored|skipped)"} (\d)\.0$', page, re.MULTILINE)
        return sum(map(int, counts)) >= 3

    wait_for(has_three_entries, "three chunks to enter the ledger")
    wait_for(counts_three_entries, "the metrics to count them")
    found = {}
    for port in ports.values():
        for family in text_string_to_metric_families(fetch(f"http://127.0.0.1:{port}/metrics")):
            for sample in family.samples:
                # The client library adds the process's own metrics, and the times of creation.
                if sample.name.startswith("delta_") and not sample.name.endswith("_created"):
                    found[join("metrics", sample.name)] = {"type": family.type}
                    for label, value in sample.labels.items():
                        found[join("metrics", sample.name, label, value)] = {}
    return dict(sorted(found.items()))


PARTS = {
    "python": python_interface,
    "commands": commands,
    "config": config_keys,
    "environment": environment_variables,
    "entry points": entry_point_groups,
    "dashboard": dashboard_routes,
    "metrics": metrics,
}
