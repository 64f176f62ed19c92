defaults:
  kept: "yes"
  removed: "yes"
# A template, whose output is shown too.
expression: ""
# More objects.
extra: []
