apiVersion: v2
name: preflight
description: Watches LLM serves, gates their rollouts, and checks them every night.
type: application
version: 0.1.0
appVersion: 0.1.0
