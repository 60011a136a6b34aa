# Copy this file into your plugin's repository, and set the repository variable CUSTOMOPS_SOURCE to
# where pip finds customops, such as git+https://<host>/<owner>/customops.git@<commit>.
name: Verify gradients

on: [push, pull_request]

jobs:
  verify:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        env:
          CUSTOMOPS_SOURCE: ${{ vars.CUSTOMOPS_SOURCE }}
        run: pip install "${CUSTOMOPS_SOURCE:?set this repository variable}" .
      - name: Verify every op that the plugin registers
        run: customops verify --junit verify.xml --html verify.html
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: report
          path: verify.*
