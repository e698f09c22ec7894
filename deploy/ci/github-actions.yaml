# A GitHub Actions workflow for the repository that holds your specs: .github/workflows/consul-audit.yaml.
# It audits a snapshot of the catalog, so it needs no secret and no route to Consul, and is safe for forks.
# docs/pull-requests.md says how the snapshot and the auditor get into the release consul-snapshot.
name: Consul audit
on: pull_request
permissions:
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
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release download consul-snapshot --dir "$RUNNER_TEMP/audit"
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
          echo "The baseline is the base branch. What is new since then is what this pull request would change." >> "$GITHUB_STEP_SUMMARY"
          auditor scan --baseline "$RUNNER_TEMP/base.json" --format markdown \
            --output "$RUNNER_TEMP/report.json" --output "$RUNNER_TEMP/report.sarif" >> "$GITHUB_STEP_SUMMARY"

      - name: Annotate the specs
        uses: github/codeql-action/upload-sarif@v4
        # A private repository has code scanning only with GitHub Code Security.
        continue-on-error: true
        with:
          sarif_file: ${{ runner.temp }}/report.sarif
          category: consul-audit

      - name: Fail on a new fault that applying the specs would not mend
        run: |
          jq -r '.findings[]
            | select(IN(.rule; "dangling-reference", "duplicate-owner") and IN(.baseline; "new", "worse") and .severity != "info")
            | "\(.rule) on \(.service | @json)"' "$RUNNER_TEMP/report.json" > "$RUNNER_TEMP/faults"
          cat "$RUNNER_TEMP/faults"
          test ! -s "$RUNNER_TEMP/faults"
