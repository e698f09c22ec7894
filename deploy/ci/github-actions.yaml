# A GitHub Actions workflow for the repository that holds your specs: .github/workflows/consul-audit.yaml.
# The runner needs auditor on its PATH and a route to Consul.
name: Consul audit
on: pull_request
permissions:
  contents: read
jobs:
  audit:
    # A fork's pull request gets no token, and must not run on a runner inside your network.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: self-hosted
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - name: Load the specs
        run: auditor validate --spec .
      # A pull request is meant to differ from what runs, so only a broken audit fails this step.
      - name: Show how the catalog differs from them
        run: auditor scan --spec . --no-state --fail-on never --format markdown >> "$GITHUB_STEP_SUMMARY"
        env:
          CONSUL_HTTP_ADDR: ${{ vars.CONSUL_HTTP_ADDR }}
          CONSUL_HTTP_TOKEN: ${{ secrets.CONSUL_HTTP_TOKEN }}
