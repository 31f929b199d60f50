"""`Model.quantize`: the fastest mixture of int8, "high" and float32 whose error stays within a tolerance.

`quantizer` lists the stages. `samples` checks the feeds and holds some out, and `survey` runs the float32
model to find its products and the ranges of their inputs. `layers` and `scales` work out a product's int8
form, and `building` makes the graph for any choice of precisions. `trials` runs such graphs, for `accuracy`
to judge and for a clock to time. `search` chooses among them, and `report` says what came of it.
"""
