name: Tests in 3D Slicer

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  desktop-tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - name: Install the system libraries
        run: |
          sudo apt-get update
          sudo apt-get install -y xvfb libglu1-mesa libpulse-mainloop-glib0 libnss3 libasound2t64 qt5dxcb-plugin
      - name: Unpack Slicer
        run: |
          mkdir "$RUNNER_TEMP/slicer"
          curl --fail --location "https://download.slicer.org/download?os=linux&stability=release&version=5.12.4" \
            | tar -xz --strip-components=1 -C "$RUNNER_TEMP/slicer"
          "$RUNNER_TEMP/slicer/bin/PythonSlicer" -m pip install -r Resources/requirements.txt
      - name: Run the desktop tests and the self-test
        run: |
          export SPINELABELER_SLICER="$RUNNER_TEMP/slicer/Slicer"
          xvfb-run -a -s "-screen 0 1920x1080x24" python3 Testing/desktop/run.py --screenshots "$RUNNER_TEMP/screenshots"
      - name: Upload the screenshots
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: screenshots
          path: ${{ runner.temp }}/screenshots
