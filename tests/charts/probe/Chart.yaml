apiVersion: v2
name: probe
description: Shows its values in a ConfigMap, and creates whatever else they ask for
version: 1.0.0+test
appVersion: "7"
