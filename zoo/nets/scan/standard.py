"""The scan in standard ONNX operators, for any image size."""

import onnx
import onnx.inliner
import onnx.parser

from crowdzoo.nets.scan import ONNX_DOMAIN, ONNX_OPERATORS
from crowdzoo.nets.scan.parallel import SMALLEST_DECAY

# The first loop runs all lines at once from a state of 0, and also gives how much of a line's entering
# state would reach each output. The second finds those entering states.
# They are Loops because OpenVINO cannot run a Scan of dynamic length.
_FUNCTION = """
<domain: "{domain}", opset_import: ["": {opset}]>
{name} (u, delta, rate, b, c) => (y) {{
    zero = Constant <value_int = 0> ()
    two = Constant <value_int = 2> ()
    shape = Shape (u)
    places = Gather (shape, zero)
    lines = Gather (shape, two)
    {place_order}
    {line_order}
    line_shape = Shape <start = 1> (u)
    zeros = ConstantOfShape <value = float[1] {{0}}> (line_shape)
    ones = ConstantOfShape <value = float[1] {{1}}> (line_shape)
    line_sums, line_decays, within, reach = Loop <
        body = along (int64 t, bool go, state, kept)
            => (bool go_on, next_state, next_kept, within_t, reach_t) {{
            go_on = Constant <value = bool {{1}}> ()
            place = Gather (place_order, t)
            u_t = Gather (u, place)
            delta_t = Gather (delta, place)
            b_t = Gather (b, place)
            c_t = Gather (c, place)
            exponent = Mul (delta_t, rate)
            decay = Exp (exponent)
            step = Mul (delta_t, b_t)
            added = Mul (step, u_t)
            remembered = Mul (decay, state)
            next_state = Add (remembered, added)
            product = Mul (decay, kept)
            smallest = Constant <value_float = {smallest}> ()
            next_kept = Max (product, smallest)
            within_t = Mul (next_state, c_t)
            reach_t = Mul (next_kept, c_t)
        }}
    > (places, "", zeros, ones)

    start = Gather <axis = 1> (zeros, zero)
    last, entering_in_turn = Loop <
        body = across (int64 n, bool more, carried) => (bool still_more, leaving, entered) {{
            still_more = Constant <value = bool {{1}}> ()
            line = Gather (line_order, n)
            line_sum = Gather <axis = 1> (line_sums, line)
            line_decay = Gather <axis = 1> (line_decays, line)
            decayed = Mul (line_decay, carried)
            leaving = Add (decayed, line_sum)
            entered = Identity (carried)
        }}
    > (lines, "", start)
    entering_by_line = Gather (entering_in_turn, line_order)
    entering = Transpose <perm = [1, 0, 2]> (entering_by_line)
    inherited = Mul (reach, entering)
    {output}
}}
"""
_ORDERS = {
    False: "{0}_step = Constant <value_int = 1> ()  {0}_order = Range (zero, {0}s, {0}_step)",
    True: """{0}_step = Constant <value_int = -1> ()
    {0}_first = Add ({0}s, {0}_step)
    {0}_order = Range ({0}_first, {0}_step, {0}_step)""",
}
_OUTPUTS = {
    False: "y = Add (within, inherited)",
    True: "in_turn = Add (within, inherited)  y = Gather (in_turn, place_order)",
}


def expand_scans(model: onnx.ModelProto) -> onnx.ModelProto:
    """Replace the placeholders that `selective_scan` leaves in an export."""
    placeholders = [entry for entry in model.opset_import if entry.domain == ONNX_DOMAIN]
    if not placeholders:
        return model
    for reverse, name in ONNX_OPERATORS.items():
        text = _FUNCTION.format(
            domain=ONNX_DOMAIN,
            opset=next(entry.version for entry in model.opset_import if not entry.domain),
            name=name,
            smallest=f"{SMALLEST_DECAY:.1e}",
            place_order=_ORDERS[reverse].format("place"),
            line_order=_ORDERS[reverse].format("line"),
            output=_OUTPUTS[reverse],
        )
        model.functions.append(onnx.parser.parse_function(text))
    model = onnx.inliner.inline_local_functions(model)
    model.opset_import.remove(placeholders[0])
    return model
