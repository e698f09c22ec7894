# A GitHub Actions workflow for the repository that holds your specs: .github/workflows/consul-audit.yaml.
# It audits a snapshot of the catalog, so it needs no secret and no route to Consul, and is safe for forks.
# docs/pull-requests.md says how the auditor gets into a release, and the snapshot onto a branch.
name: Consul audit
on: pull_request
permissions:
  # A private repository needs this to upload SARIF.
  actions: read
  contents: read
  security-events: write
jobs:
  audit:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    env:
      AUDITOR_SPEC: .
      # A pull request is meant to differ from what runs, so drift does not fail it.
      AUDITOR_FAIL_ON: never
    steps:
      - uses: actions/checkout@v5
        with:
          # This is the pull request merged into its base, which is the first parent.
          fetch-depth: 2
          persist-credentials: false

      - name: Fetch the auditor and the snapshot
        # Naming the shell turns pipefail on.
        shell: bash
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release download consul-auditor --pattern auditor --dir "$RUNNER_TEMP/audit"
          gh api "repos/$GITHUB_REPOSITORY/contents/snapshot.json.gz?ref=consul-snapshot" \
            --header "Accept: application/vnd.github.raw" | gunzip > "$RUNNER_TEMP/audit/snapshot.json"
          chmod +x "$RUNNER_TEMP/audit/auditor"
          echo "$RUNNER_TEMP/audit" >> "$GITHUB_PATH"
          echo "AUDITOR_FROM=$RUNNER_TEMP/audit/snapshot.json" >> "$GITHUB_ENV"

      - name: Audit the specs as they were
        run: |
          git worktree add --detach "$RUNNER_TEMP/base" HEAD^1
          cd "$RUNNER_TEMP/base"
          # The pull request may be the one that repairs a broken spec.
          auditor scan --output "$RUNNER_TEMP/base.json" || test -s "$RUNNER_TEMP/base.json"

      - name: Audit the specs of the pull request
        run: |
          auditor scan --baseline "$RUNNER_TEMP/base.json" --format markdown \
            --output "$RUNNER_TEMP/report.json" --output "$RUNNER_TEMP/report.sarif" >> "$GITHUB_STEP_SUMMARY"

      - name: Annotate the specs
        # A spec that cannot be read fails the scan, and has a line to annotate too.
        if: ${{ !cancelled() }}
        uses: github/codeql-action/upload-sarif@v4
        # A private repository has code scanning only with GitHub Code Security.
        continue-on-error: true
        with:
          sarif_file: ${{ runner.temp }}/report.sarif
          category: consul-audit

      - name: Fail on what the pull request would break
        run: |
          jq -r '.findings[]
            | select(.plan == "break" and .severity != "info")
            | "\(.rule) on \(.service | @json)"' "$RUNNER_TEMP/report.json" > "$RUNNER_TEMP/faults"
          cat "$RUNNER_TEMP/faults"
          test ! -s "$RUNNER_TEMP/faults"
