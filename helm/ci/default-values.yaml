# The chart as it comes: one replica, on HTTP alone.
{}
