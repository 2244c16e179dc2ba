"""Darknet's cfg sections: each one's options, its weights in file order, and the ops that it lowers to."""
