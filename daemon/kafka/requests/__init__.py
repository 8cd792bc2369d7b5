"""These modules consume the requests topic, and send the replies."""
