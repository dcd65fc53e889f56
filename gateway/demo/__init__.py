"""`scoregate demo`: the real gateway, with a sample app in front of it and scripted models behind it."""
