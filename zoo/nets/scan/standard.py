"""The scan in standard ONNX operators, for any image size.

Each line is cut into chunks, whose steps are written out and run for all chunks at once. Loops then
see only each chunk's summary, which matters because OpenVINO keeps a copy of all that a loop touches.
They are Loops because it cannot run a Scan of dynamic length.
"""

import onnx
import onnx.inliner
import onnx.parser

from crowdzoo.nets.scan import ONNX_DOMAIN, ONNX_OPERATORS
from crowdzoo.nets.scan.parallel import SMALLEST_DECAY

_CHUNK = 4  # a longer one saves memory, and takes longer to load

# `turn` counts along the scan's direction, past the end to fill the last chunk. Those steps change nothing.
_ORDER = """
    zero = Constant <value_int = 0> ()
    one = Constant <value_int = 1> ()
    two = Constant <value_int = 2> ()
    chunk = Constant <value_int = {chunk}> ()
    smallest = Constant <value_float = {smallest}> ()
    shape = Shape (u)
    places = Gather (shape, zero)
    lines = Gather (shape, two)
    last_place = Sub (places, one)
    last_line = Sub (lines, one)
    last_chunk = Div (last_place, chunk)
    chunks = Add (last_chunk, one)
    turns = Mul (chunks, chunk)
    turn = Range (zero, turns, one)
    real_turn = Min (turn, last_place)
    every_place = Range (zero, places, one)
    every_line = Range (zero, lines, one)
    {direction}
    by_chunk = Constant <value_ints = [-1, {chunk}]> ()
    place_table = Reshape (place, by_chunk)
    is_real = Less (turn, places)
    real = Cast <to = 1> (is_real)
    by_chunk_for_maps = Constant <value_ints = [-1, {chunk}, 1, 1, 1]> ()
    real_table = Reshape (real, by_chunk_for_maps)
"""
_DIRECTIONS = {
    False: "place = Identity (real_turn)  turn_of_place = Identity (every_place)"
    "  order = Identity (every_line)",
    True: "place = Sub (last_place, real_turn)  turn_of_place = Sub (last_place, every_place)"
    "  order = Sub (last_line, every_line)",
}
_STEP = """
    k{k} = Constant <value_int = {k}> ()
    place{k} = Gather <axis = 1> (place_table, k{k})
    real{k} = Gather <axis = 1> (real_table, k{k})
    u{k} = Gather (u, place{k})
    any_delta{k} = Gather (delta, place{k})
    b{k} = Gather (b, place{k})
    c{k} = Gather (c, place{k})
    rate{k} = Mul (real{k}, rate)
    exponent{k} = Mul (any_delta{k}, rate{k})
    decay{k} = Exp (exponent{k})
    real_b{k} = Mul (b{k}, real{k})
    step{k} = Mul (any_delta{k}, real_b{k})
    added{k} = Mul (step{k}, u{k})
"""
_FIRST_SUMMARY = "sum0 = Identity (added0)  product0 = Identity (decay0)"
_SUMMARY = """
    kept{k} = Mul (sum{before}, decay{k})
    sum{k} = Add (kept{k}, added{k})
    product{k} = Mul (product{before}, decay{k})
"""
# The first loop runs all lines at once from a state of 0, and also gives how much of a line's entering
# state would reach each chunk. The second finds those entering states.
_ENTERING = """
    line_shape = Shape <start = 1> (u)
    zeros = ConstantOfShape <value = float[1] {{0}}> (line_shape)
    ones = ConstantOfShape <value = float[1] {{1}}> (line_shape)
    line_sums, line_decays, within, reach = Loop <
        body = along (int64 t, bool go, state, left)
            => (bool go_on, next_state, next_left, within_t, reach_t) {{
            go_on = Constant <value = bool {{1}}> ()
            chunk_sum = Gather (sum{last}, t)
            chunk_decay = Gather (product{last}, t)
            remembered = Mul (state, chunk_decay)
            next_state = Add (remembered, chunk_sum)
            faded = Mul (left, chunk_decay)
            next_left = Max (faded, smallest)
            within_t = Identity (state)
            reach_t = Identity (left)
        }}
    > (chunks, "", zeros, ones)
    start = Gather <axis = 1> (zeros, zero)
    end, entering_in_turn = Loop <
        body = across (int64 n, bool more, carried) => (bool still_more, leaving, entered) {{
            still_more = Constant <value = bool {{1}}> ()
            line = Gather (order, n)
            line_sum = Gather <axis = 1> (line_sums, line)
            line_decay = Gather <axis = 1> (line_decays, line)
            decayed = Mul (line_decay, carried)
            leaving = Add (decayed, line_sum)
            entered = Identity (carried)
        }}
    > (lines, "", start)
    entering_by_line = Gather (entering_in_turn, order)
    entering = Transpose <perm = [1, 0, 2]> (entering_by_line)
    inherited = Mul (reach, entering)
    state0 = Add (inherited, within)
"""
_OUTPUT_STEP = """
    left{k} = Mul (state{k}, decay{k})
    state{after} = Add (left{k}, added{k})
    y{k} = Mul (state{after}, c{k})
"""
_OUTPUT = """
    by_step = Concat <axis = 0> ({outputs})
    step_of_place = Mod (turn_of_place, chunk)
    chunk_of_place = Div (turn_of_place, chunk)
    first_row = Mul (step_of_place, chunks)
    row = Add (first_row, chunk_of_place)
    y = Gather (by_step, row)
"""


def expand_scans(model: onnx.ModelProto) -> onnx.ModelProto:
    """Replace the placeholders that `selective_scan` leaves in an export."""
    placeholders = [entry for entry in model.opset_import if entry.domain == ONNX_DOMAIN]
    if not placeholders:
        return model
    opset = next(entry.version for entry in model.opset_import if not entry.domain)
    for reverse, name in ONNX_OPERATORS.items():
        head = f'<domain: "{ONNX_DOMAIN}", opset_import: ["": {opset}]> {name} (u, delta, rate, b, c) => (y)'
        model.functions.append(onnx.parser.parse_function(f"{head} {{ {_body(reverse)} }}"))
    model = onnx.inliner.inline_local_functions(model)
    model.opset_import.remove(placeholders[0])
    return model


def _body(reverse: bool) -> str:
    steps = range(_CHUNK)
    parts = [
        _ORDER.format(chunk=_CHUNK, smallest=f"{SMALLEST_DECAY:.1e}", direction=_DIRECTIONS[reverse]),
        *(_STEP.format(k=k) for k in steps),
        _FIRST_SUMMARY,
        *(_SUMMARY.format(k=k, before=k - 1) for k in steps[1:]),
        _ENTERING.format(last=_CHUNK - 1),
        *(_OUTPUT_STEP.format(k=k, after=k + 1) for k in steps),
        _OUTPUT.format(outputs=", ".join(f"y{k}" for k in steps)),
    ]
    return "\n".join(parts)
