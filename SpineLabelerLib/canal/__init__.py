"""Segment the thecal sac and grade the discs on lumbar sagittal T2-weighted MR."""
