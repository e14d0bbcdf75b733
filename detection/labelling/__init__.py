"""`boxwright label`: the page, its server, its store of labels, and the worker that learns from them."""
