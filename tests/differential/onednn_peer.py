"""Problems solved by oneDNN. These functions run in a process of their own."""

from benchmarks.peers import onednn


def _run(primitive, inputs, **tensors):
    """Each library has a workspace of its own kind, so the one in `inputs` is left out."""
    names = {*primitive.arguments, "srcs"} - {"workspace"}
    known = {name: inputs[name] for name in names & inputs.keys()}
    return primitive.bind(**known | tensors)()


def _arrays(call, inputs):
    names = (call.keys() - inputs.keys() - {"workspace"}) | (call.keys() & {"dst"})
    return {name: call[name].numpy() for name in names if not name.startswith("src_")}


def forward(kind, inputs, *args, **options):
    """The outputs of the primitive that ``onednn.<kind>`` makes."""
    return _arrays(_run(getattr(onednn, kind)(*args, **options), inputs), inputs)


def both_ways(family, inputs, *args, **options):
    """The outputs of a training forward and of its backward."""
    primitive = getattr(onednn, f"{family}_forward")(*args, training=True, **options)
    computes_statistics = not options.get("use_global_stats")
    hidden = ("dst", "mean", "variance") if computes_statistics else ("dst",)
    forward_inputs = {name: array for name, array in inputs.items() if name not in hidden}
    first = _run(primitive, forward_inputs)
    backward = getattr(onednn, f"{family}_backward")(primitive)
    second = _run(backward, inputs, workspace=first.get("workspace"))
    return _arrays(second, inputs) | _arrays(first, forward_inputs)


def layer(family, inputs, *args, **options):
    """The outputs of a training forward and of both of its backwards."""
    primitive = getattr(onednn, f"{family}_forward")(*args, training=True, **options)
    passes = (
        primitive,
        getattr(onednn, f"{family}_backward_data")(primitive),
        getattr(onednn, f"{family}_backward_weights")(primitive),
    )
    return {k: v for each in passes for k, v in _arrays(_run(each, inputs), inputs).items()}


def recurrent(inputs, cell, descs, **options):
    """The outputs of a recurrent network, and its gradients."""
    primitive = onednn.rnn_forward(cell, descs, training=True, **options)
    first = _run(primitive, inputs)
    results = {name: first[name] for name in first if name.startswith(("dst", "workspace"))}
    second = _run(onednn.rnn_backward(primitive), inputs, **results)
    return {name: second[name].numpy() for name in second.keys() - inputs.keys() - {"workspace"}}


def layout_bytes(desc, array):
    """The bytes of `array` as oneDNN lays it out."""
    return onednn.Tensor(desc).write(array).raw.tobytes()
