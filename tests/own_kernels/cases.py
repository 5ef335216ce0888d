"""OpenCL C 2.0's built-in functions as probes. In a case, # stands for the vectors' width.

The bounds are the specification's, from its tables of ULP values.
"""

import re

import numpy as np

from tests.own_kernels.probes import TYPES, Case, Probe

INTEGERS = [name for name, code in TYPES.items() if code[0] != "f"]
REALS = ["half", "float", "double"]
_ROUNDINGS = ["", "_rte", "_rtz", "_rtp", "_rtn"]
_UNARY = {
    0: "ceil fabs floor logb rint round sign trunc",
    2: "cbrt degrees log1p radians rsqrt",
    3: "exp exp10 exp2 expm1 log log10 log2 sqrt",
    4: "acos acosh asin asinh cos cosh cospi sin sinh sinpi",
    5: "acospi asinpi atan atanh atanpi tan tanh",
    6: "tanpi",
    16: "erf erfc tgamma",
}
_BINARY = {
    0: "copysign fmax fmin fmod maxmag minmag remainder",
    0.5: "fdim",
    4: "hypot",
    6: "atan2 atan2pi",
    16: "pow powr",
}
_FAST = "cos exp exp10 exp2 log log10 log2 recip rsqrt sin sqrt tan"
_PROPERTIES = "isfinite isinf isnan isnormal"
_RELATIONS = (
    "isequal isnotequal isgreater isgreaterequal isless islessequal islessgreater isordered "
    "isunordered"
)
# The CPU's doubles are the reference for the other types, and have errors of their own.
_REFERENCE_ULPS = 2


def _finite(*values):
    return np.isfinite(values).all(axis=0)


def _ordinary(*values):
    return ((np.abs(values) > 1e-2) & (np.abs(values) < 30)).all(axis=0)


def _all_ordinary(*values):
    return _ordinary(*values).all(axis=0)


def _bits(name):
    return 8 * np.dtype(TYPES[name]).itemsize


def _signed(name):
    return {8: "char", 16: "short", 32: "int", 64: "long"}[_bits(name)]


def _real(name, code, ulps, **options):
    """A case whose reference is the same in double precision."""
    wide = re.sub(r"\b[xyz]\b", r"convert_double#(\g<0>)", code).replace("REAL", "double")
    ulps += _REFERENCE_ULPS if name == "double" and ulps > 0.5 else 0
    return Case(code.replace("REAL", name), ulps, wide, **options)


def mathematics(name, lanes):
    def real(code, ulps, **options):
        return _real(name, code, ulps, **options)

    def second(call, kind, ulps=None, **options):
        code = f"({{ {kind}# s; {call}; s; }})"
        return Case(code, **options) if ulps is None else real(code, ulps, **options)

    def has_sign(x, y, z):
        return np.isfinite(x) & ((x > 0) | (x != np.rint(x)))

    def has_quotient(x, y, z):
        return _finite(x, y) & (y != 0)

    cases = [real(f"{f}(x)", ulps) for ulps, names in _UNARY.items() for f in names.split()]
    cases += [real(f"{f}(x, y)", ulps) for ulps, names in _BINARY.items() for f in names.split()]
    cases += [
        real("x / y", 2.5),
        real("fma(x, y, z)", 1 if name == "half" else 0.5),
        real("mad(x, y, z)", 2, floor=lambda x, y, z: np.abs(x * y), where=_ordinary),
        real("ldexp(x, k)", 0.5),
        real("ldexp(x, -5)", 0.5),
        real("pown(x, k)", 16),
        real("rootn(x, k)", 16),
        # The specification gives it no bound.
        real("lgamma(x)", 64, floor=16, where=_ordinary),
        second("lgamma_r(x, &s)", "int", where=has_sign),
        real("({ REAL# s; sincos(x, &s); })", 4),
        second("sincos(x, &s)", "REAL", 4),
        real("({ REAL# s; modf(x, &s); })", 0),
        second("modf(x, &s)", "REAL", 0),
        real("({ REAL# s; fract(x, &s); })", 1, floor=0.5),
        second("fract(x, &s)", "REAL", 0),
        real("({ int# s; frexp(x, &s); })", 0),
        second("frexp(x, &s)", "int", where=lambda x, y, z: np.isfinite(x)),
        real("({ int# s; remquo(x, y, &s); })", 0),
        Case("({ int# s; remquo(x, y, &s); s % 8; })", where=has_quotient),
        Case("ilogb(x)"),
        Case("nextafter(x, y)", 0),
        Case(f"nan(as_u{_signed(name)}#(x))", 0),
    ]
    return Probe(name, lanes, cases, groups=48)


def fast_mathematics(name, lanes):
    def case(code, ulps):
        exact = re.sub(r"(native|half)_", "", code).replace("recip(", "(1 / ")
        exact = _real(name, exact.replace("divide(x, ", "(x / "), ulps).reference
        return Case(code, ulps, exact, floor=1, where=lambda x, y, z: _ordinary(x * 20, y * 4))

    calls = [f"{f}(x)" for f in _FAST.split()]
    calls += ["divide(x, y)", "powr(fabs(x), y)"]
    return Probe(
        name, lanes, [case(p + call, 8192) for p in ("native_", "half_") for call in calls]
    )


def common_and_relational(name, lanes):
    def largest(*values):
        return np.abs(values).max(axis=0)

    mask = _signed(name)
    cases = [Case(f"{f}(x)") for f in _PROPERTIES.split()]
    cases += [Case(f"{f}(x, y)") for f in _RELATIONS.split()]
    cases += [Case(f"{f}(x, y)", 0, where=_finite) for f in ("min", "max", "step")]
    cases += [
        Case("signbit(x)"),
        Case("clamp(x, fmin(y, z), fmax(y, z))", 0, where=_finite),
        Case("clamp(x, (T)-1, (T)2) + step((T)1, x) + fmax(x, (T)0)", 0, where=_finite),
        Case(f"as_{mask}#(bitselect(x, y, z))"),
        Case(f"select(x, y, as_{mask}#(z))", 0),
        Case(f"select(x, y, as_u{mask}#(z))", 0),
        _real(name, "mix(x, y, (REAL)0.25f)", 4, floor=largest, where=_ordinary),
        _real(name, "smoothstep((REAL)-1, (REAL)3, x)", 8, floor=1, where=_finite),
    ]
    return Probe(name, lanes, cases)


def geometry(name, lanes):
    def square(x, y, z):
        return np.abs([x, y]).max(axis=(0, 1)) ** 2

    def case(code, ulps, **options):
        return _real(name, code, ulps, where=lambda x, y, z: _all_ordinary(x, y), **options)

    cases = [
        case("dot(x, y)", 4 * lanes, lanes=1, floor=square),
        case("length(x)", 3 + lanes, lanes=1),
        case("distance(x, y)", 3 + 2 * lanes, lanes=1),
        case("normalize(x)", 2 + lanes),
        # Sums of squares overflow here, and must not show it.
        _real(name, "length(x)", 3 + lanes, lanes=1, where=lambda x, y, z: _finite(x).all(axis=0)),
    ]
    cases += [case("cross(x, y)", 6, floor=square)] * (lanes >= 3)
    if name == "float":
        for exact in cases[1:4]:
            cases += [
                Case(f"fast_{exact.code}", 8192, exact.reference, exact.lanes, 0, exact.where)
            ]
    return Probe(name, lanes, cases, groups=48)


def _mad_sat(name):
    """The CPU runtime's own is wrong for some types. This one adds in two words."""
    unsigned = f"u{_signed(name)}#"
    low = f"{unsigned} c = as_{unsigned}(z), low = as_{unsigned}(x) * as_{unsigned}(y) + c;"
    carry = f"(low < c ? ({name}#)1 : ({name}#)0)"
    if name != _signed(name):
        return f"({{ {low} (mul_hi(x, y) | {carry}) != (T)0 ? (T)-1 : low; }})"
    top = f"(T){_bits(name) - 1}"
    high = f"{name}# high = mul_hi(x, y) + (z >> {top}) + {carry}, sum = as_{name}#(low);"
    limit = f"(high >> {top}) ^ (T){np.iinfo(TYPES[name]).max}"
    return f"({{ {low} {high} high == sum >> {top} ? sum : {limit}; }})"


def integers(name, lanes):
    calls = [f"{f}(x)" for f in ["abs", "clz", "ctz", "popcount"]]
    binary = "abs_diff add_sat hadd max min mul_hi rhadd rotate sub_sat"
    calls += [f"{f}(x, y)" for f in binary.split()]
    calls += [f"{f}(x, y, z)" for f in ["bitselect", "mad_hi", "select"]]
    calls += ["clamp(x, min(y, z), max(y, z))", "max(x, (T)3)"]
    if _bits(name) < 64:
        calls += [f"upsample(x, as_u{_signed(name)}#(y))"]
    if _bits(name) == 32:
        calls += ["mul24(x >> 17, y >> 17)", "mad24(x >> 18, y >> 17, z >> 2)"]
    cases = [*map(Case, calls), Case("mad_sat(x, y, z)", None, _mad_sat(name))]
    if name == _signed(name):
        cases += [Case("any(x)", lanes=1), Case("all(x)", lanes=1)]
    return Probe(name, lanes, cases)


def conversions(name, lanes):
    def fits(to):
        info = np.iinfo(TYPES[to])
        return lambda x, y, z: (x > info.min) & (x < info.max) if name in REALS else True

    cases = []
    for mode in _ROUNDINGS:
        cases += [Case(f"convert_{to}#{mode}(x)", 0) for to in REALS]
        if name in REALS or not mode:
            # The CPU's runtime does not always make NaN 0, as the specification has it.
            calls = [f"convert_{to}#_sat{mode}" for to in INTEGERS]
            cases += [Case(f"{f}(x)", None, f"{f}(x == x ? x : (T)0)") for f in calls]
            cases += [Case(f"convert_{to}#{mode}(x)", where=fits(to)) for to in INTEGERS]
    return Probe(name, lanes, cases)


def moves(name, lanes):
    mask, own = f"u{_signed(name)}", f"i * {lanes}"
    exact = 0 if name in REALS else None
    copies = """({
        prefetch(in, 4);
        event_t e = async_work_group_copy(shared, in + get_group_id(0), 99, 0);
        wait_group_events(1, &e);
        e = async_work_group_strided_copy(spare + (i - item) * #, shared + 1, 70, 2, 0);
        wait_group_events(1, &e);
        T sum = shared[98 - item] + spare[(i - item) * # + item * 2] * 4;
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        sum;
    })"""
    cases = [
        Case(copies, exact, lanes=1),
        Case("vload#(i, in + 1)", exact),
        Case("vload#(i % 2, table)", exact),
        Case(f"({{ vstore#(x, i, spare); spare[{own} + 1]; }})", exact, lanes=1),
        Case("({ vstore#(y, item, shared); vload#(item, shared); })", exact),
    ]
    if lanes != 3:
        # The CPU's runtime shuffles no halves.
        for call in (f"shuffle(x, as_{mask}#(z))", f"shuffle2(x, y, as_{mask}#(z))"):
            as_bits = re.sub(r"\b[xy]\b", rf"as_{mask}#(\g<0>)", call)
            cases += [Case(call, exact, f"as_{name}#({as_bits})")]
    return Probe(name, lanes, cases, moderate=True)


def halves_in_memory(name, lanes):
    cases = []
    for aligned in ("", "a")[: 1 + (lanes > 1)]:
        for mode in _ROUNDINGS:
            store = (
                f"vstore{aligned}_half#{mode}(x, i, (global half *)spare + {len(aligned)} * ROOM)"
            )
            load = f"vload{aligned}_half#(i, (global half *)spare + {len(aligned)} * ROOM)"
            room = str(16 * 70 * (4 if lanes == 3 else lanes))
            cases += [Case(f"({{ {store}; {load}; }})".replace("ROOM", room), 0)]
    return Probe(name, lanes, cases)


def collectives(name, lanes):
    def fold(operation, start, first, end):
        """The reference for a sub-group, as the CPU's have another size."""
        step = "t + v" if operation == "add" else f"{operation}(t, v)"
        loop = f"for (uint j = {first}; j < {end}; j++) {{ T v = in[i - item + j]; t = {step}; }}"
        return f"({{ T t = {start}; {loop} t; }})"

    def if_half(reference):
        """The CPU's compiler crashes on its own functions for halves."""
        return reference if name == "half" else None

    exact, first, end = 0 if name in REALS else None, "item / 32 * 32", "min(item | 31, 69u) + 1"
    limits = ["-INFINITY", "INFINITY"]
    if name in INTEGERS:
        limits = ["0" if name[0] == "u" else f"{name.upper()}_MIN", f"{name.upper()}_MAX"]
    cases = []
    for operation, start in zip(("add", "max", "min"), ("0", *limits), strict=True):
        for form, last in {
            "reduce": end,
            "scan_inclusive": "item + 1",
            "scan_exclusive": "item",
        }.items():
            reference = fold(operation, start, first, last)
            cases += [Case(f"sub_group_{form}_{operation}(x)", exact, reference)]
            reference = fold(operation, start, 0, "70" if form == "reduce" else last)
            cases += [Case(f"work_group_{form}_{operation}(x)", exact, if_half(reference))]
    cases += [
        Case("sub_group_broadcast(x, 5)", exact, f"in[i - item + {first} + 5]"),
        Case("work_group_broadcast(x, 3, 6)", exact, if_half("in[i - item + 63]")),
        Case("work_group_broadcast(x, 9, 1, 0)", exact, if_half("in[i - item + 19]")),
    ]
    return Probe(name, lanes, cases, groups=3, moderate=True)


def atomics(name, lanes):
    def both(cell, call, for_reals="x * 32 + y"):
        """What the call returns and what it leaves. The CPU's runtime lacks most for reals."""
        code = f"({{ {cell} T old = {call}; old * 32 + *(volatile T *)p; }})"
        return Case(code, exact, for_reals if name in REALS else None)

    exact, cases = 0 if name in REALS else None, []
    forms = ["(", "_explicit(", "_explicit("]
    orders = ["", ", memory_order_relaxed", ", memory_order_acq_rel, memory_scope_work_group"]
    operations = ["add", "sub", "min", "max", "and", "or", "xor"] * (name in INTEGERS)
    for n, place in enumerate(["spare + i", "shared + item"]):
        cell = f"volatile atomic_{name} *p = (atomic_{name} *)({place}); atomic_init(p, x);"
        for m, f in enumerate(["exchange", *(f"fetch_{name}" for name in operations)], n):
            cases += [both(cell, f"atomic_{f}{forms[m % 3]}p, y{orders[m % 3]})")]
        reload = "(atomic_store(p, y), atomic_load_explicit(p, memory_order_acquire))"
        swap = "({ T e = k > 0 ? x : y; atomic_compare_exchange_strong(p, &e, z) ? (T)-1 : e; })"
        retry = "({ T e = y; while (!atomic_compare_exchange_weak(p, &e, e + z)); e; })"
        cases += [both(cell, reload, "y * 33"), both(cell, retry, "x * 33 + z")]
        cases += [both(cell, swap, "k > 0 || x == y ? z - 32 : x * 33")]
        cell = f"volatile {('global', 'local')[n]} T *p = {place}; *p = x;"
        calls = [f"{f}(p, y)" for f in ("xchg", *operations)]
        calls += ["inc(p)", "dec(p)", "cmpxchg(p, k > 0 ? x : y, z)"] * (name in INTEGERS)
        prefixes = ["atomic_"] * (_bits(name) == 32) + ["atom_"] * (name in INTEGERS)
        cases += [both(cell, prefix + call) for prefix in prefixes for call in calls]
    wait, cell = "work_group_barrier(CLK_LOCAL_MEM_FENCE);", f"(local atomic_{name} *)shared"
    for f in ("add", "sub", "min", "max"):
        body = f"{wait} *shared = 0; {wait} atomic_fetch_{f}({cell}, x); {wait} *shared;"
        step = {"add": "t + v", "sub": "t - v"}.get(f, f"{f}(t, v)")
        loop = (
            f"T t = 0; for (uint j = 0; j < 70; j++) {{ T v = in[i - item + j]; t = {step}; }} t;"
        )
        cases += [Case(f"({{ {body} }})", exact, f"({{ {loop} }})")]
    return Probe(name, lanes, cases, groups=3, moderate=True)


def work_items(name, lanes):
    queries = "global_id global_size global_offset group_id local_id local_size num_groups"
    calls = [f"get_{f}(i % 3)" for f in [*queries.split(), "enqueued_local_size"]]
    calls += [f"get_{f}()" for f in ("work_dim", "global_linear_id", "local_linear_id")]
    pointer = "T own, *p = i % 3 ? i % 3 == 1 ? (T *)spare : (T *)shared : &own;"
    flag = "atomic_flag *p = (atomic_flag *)(spare + i); atomic_flag_clear(p);"
    fences = "mem_fence(1); read_mem_fence(2); write_mem_fence(3); sub_group_barrier(1);"
    fences += "atomic_work_item_fence(2, memory_order_release, memory_scope_device);"
    calls += [
        f"({{ {flag} int a = atomic_flag_test_and_set(p); a * 2 + atomic_flag_test_and_set(p); }})",
        f"({{ spare[i] = x; {fences} work_group_barrier(2, memory_scope_device); spare[i ^ 1]; }})",
        "work_group_all(i != 80) * 2 + work_group_any(i == 150)",
    ]
    # A CPU has one address space, and sub-groups of another size.
    spaces = f"({{ {pointer} !to_local(p) + !to_global(p) * 2 + !to_private(p) * 4; }})"
    references = {
        spaces: "i % 3 ? i % 3 + 4 : 3",
        "get_fence(shared) * 4 + get_fence(in)": "CLK_LOCAL_MEM_FENCE * 4 + CLK_GLOBAL_MEM_FENCE",
        "sub_group_all(item != 5) * 2 + sub_group_any(item == 69)": "(item > 31) * 2 + (item > 63)",
        "get_sub_group_id() * 32 + get_sub_group_local_id()": "item",
        "get_sub_group_size() + get_enqueued_num_sub_groups()": "(item < 64 ? 32 : 6) + 3",
    }
    cases = [*map(Case, calls), *(Case(code, None, same) for code, same in references.items())]
    return Probe(name, lanes, cases, groups=3, moderate=True)


_WORDS = ["int", "uint", "long", "ulong", "float", "double"]
# For each family its types and its widths. The first of each make the quick case.
FAMILIES = {
    mathematics: (["float", "double", "half"], [1, 3]),
    fast_mathematics: (["float"], [1, 2]),
    common_and_relational: (["float", "double", "half"], [1, 4]),
    geometry: (["float", "double", "half"], [3, 1, 2, 4]),
    integers: (["int", *(name for name in INTEGERS if name != "int")], [1, 3]),
    conversions: (["float", "double", "half", *INTEGERS], [1, 2]),
    moves: (["float", "half", "char", "ulong"], [4, 3, 16]),
    halves_in_memory: (["float", "double"], [1, 3, 8]),
    collectives: (["float", "half", *_WORDS[:4], "double"], [1]),
    atomics: (_WORDS, [1]),
    work_items: (["int"], [1]),
}
