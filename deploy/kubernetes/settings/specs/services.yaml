# Replace this file with your own. `auditor init` prints one that describes today's catalog.
services:
  - name: consul
