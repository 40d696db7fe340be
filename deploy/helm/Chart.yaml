apiVersion: v2
name: preflight
description: Watches LLM serves, gates their rollouts, and checks them every night.
type: application
version: 0.2.0
appVersion: 0.2.0
