# Copy to .github/workflows/ in the repository that you release, and start it by hand on the branch to release.
# Do not start it on a push: it would be a required pipeline itself, and wait for its own result.
name: Release

on: workflow_dispatch

permissions: {}

jobs:
  verdict:
    runs-on: ubuntu-latest
    permissions:
      contents: read # The branch's head, its rules and its workflow files.
      actions: read # Runs and jobs.
      checks: read # Other services' checks, and error messages, which tell timeouts from cancels.
      statuses: read # Other services' required statuses.
      pull-requests: read # The pull request that brought the commit.
    env:
      # "." in a clone of ciquery; elsewhere its git URL, as git+https://HOST/OWNER/ciquery@COMMIT.
      CIQUERY_PACKAGE: .
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"

      - name: Install
        run: python -m pip install "$CIQUERY_PACKAGE"

      - name: Check
        shell: bash
        env:
          GITHUB_TOKEN: ${{ github.token }}
          AZURE_DEVOPS_EXT_PAT: ${{ secrets.AZURE_DEVOPS_EXT_PAT }}
        run: |
          # The commit is named, so that the one judged is the one released even if the branch moves on.
          ciquery check --fetch --branch "$GITHUB_REF_NAME" --sha "$GITHUB_SHA" --data "$RUNNER_TEMP/ciquery"

  release:
    needs: verdict
    runs-on: ubuntu-latest
    steps:
      - run: echo "Tag and publish $GITHUB_SHA here."
