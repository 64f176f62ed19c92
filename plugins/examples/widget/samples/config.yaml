# The widget plugin has no settings.
{}
