"""The steps of `find_axis`, which rest on one fact: a line reads the same from both its ends.

1. `scanner` reads the geometry, and says where each pixel looks for a trial place of the axis.
2. `views` chooses the views to read, and finds the two that lie on either side of any angle.
3. `sample` reads those views, bins them and mends their dead pixels.
4. `opposites` sums the rows into `bands`, and sets each ray beside the one that runs against it.
5. `search` tries every column as the axis, and `match` says how well the two sides agree.
6. `refine` fits the column and the roll by Newton's method, and estimates their errors.
7. `verdict` does those two for each sense of rotation, and decides what the data can tell.
"""
