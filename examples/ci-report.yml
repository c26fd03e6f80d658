# Copy to .github/workflows/ in the repository that holds your ciquery.toml.
# The cache and the reports live on the branch ciquery-data, because Actions caches and artifacts expire.
name: CI report

on:
  schedule:
    - cron: "17 3 * * 1" # Monday: sync, report and send.
    - cron: "17 1-23/4 * * *" # Sync. Several short ones use little of any hour's quota, and never wait.
  workflow_dispatch:

permissions: {}

concurrency: ciquery

jobs:
  report:
    runs-on: ubuntu-latest
    permissions:
      contents: write # The data branch.
      actions: read # Runs, jobs and logs.
      checks: read # Other services' checks, and error messages, which tell timeouts from cancels.
      statuses: read # Other services' required statuses.
      pull-requests: read # Pull requests' numbers and targets, and /azp run comments.
    env:
      # "." in a clone of ciquery; elsewhere its git URL, as git+https://HOST/OWNER/ciquery@COMMIT.
      CIQUERY_PACKAGE: .
      BRANCH: refs/heads/ciquery-data
      STORE: ${{ github.workspace }}/.ciquery-store
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"

      - name: Install
        run: python -m pip install "$CIQUERY_PACKAGE" "apprise>=2.4"

      - name: Restore
        id: restore
        shell: bash
        run: |
          mkdir -p "$STORE/data"
          saved=$(git ls-remote origin "$BRANCH")
          if [ -n "$saved" ]; then
            git fetch --quiet --depth 1 origin "$BRANCH"
            git archive FETCH_HEAD | tar -x -C "$STORE"
            git rev-parse FETCH_HEAD > "$RUNNER_TEMP/restored"
          else
            : > "$RUNNER_TEMP/restored"
          fi

      - name: Sync
        timeout-minutes: 45
        shell: bash
        env:
          GITHUB_TOKEN: ${{ secrets.CIQUERY_GITHUB_TOKEN || github.token }}
          AZURE_DEVOPS_EXT_PAT: ${{ secrets.AZURE_DEVOPS_EXT_PAT }}
        run: |
          # Status 3 means that there is more to fetch next time. Half of the quota stays for the project's own CI.
          ciquery sync --data "$STORE/data" --max-requests "${MAX_REQUESTS:-4500}" --reserve 50 || [ $? -eq 3 ]

      - name: Report
        id: report
        if: ${{ !cancelled() && steps.restore.outcome == 'success' && github.event.schedule != '17 1-23/4 * * *' }}
        shell: bash
        run: |
          out="$STORE/reports/$(date -u -d '7 days ago' +%G-W%V)"
          ciquery report --data "$STORE/data" --week "${out##*/}" --out "$out"
          cat "$out/report.md" >> "$GITHUB_STEP_SUMMARY"
          echo "folder=$out" >> "$GITHUB_OUTPUT"

      - name: Save
        if: ${{ !cancelled() && steps.restore.outcome == 'success' }}
        shell: bash
        run: |
          restored=$(cat "$RUNNER_TEMP/restored")
          export GIT_INDEX_FILE="$RUNNER_TEMP/index"
          git --work-tree "$STORE" add --force -- . ':!data/.lock'
          # One commit without parents, so that old versions of the files do not pile up.
          commit=$(git -c user.name=ciquery -c user.email=ciquery@example.invalid commit-tree -m "CI data" "$(git write-tree)")
          # The lease refuses to replace anything but the very copy that was restored.
          git push --quiet --force-with-lease="$BRANCH:$restored" origin "$commit:$BRANCH"

      - name: Publish
        if: ${{ !cancelled() && steps.report.outcome == 'success' }}
        uses: actions/upload-artifact@v4
        with:
          name: ci-report
          path: ${{ steps.report.outputs.folder }}/report.html
          include-hidden-files: true # The store's folder begins with a dot.

      - name: Send
        if: ${{ !cancelled() && steps.report.outcome == 'success' }}
        shell: bash
        env:
          CIQUERY_SEND_TO: ${{ secrets.CIQUERY_SEND_TO }}
          FOLDER: ${{ steps.report.outputs.folder }}
        run: |
          # Without the secret, nothing is sent. The link leads to this run, which has the summary and the page.
          if [ -n "$CIQUERY_SEND_TO" ]; then
            ciquery send "$FOLDER" --link "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID"
          fi
