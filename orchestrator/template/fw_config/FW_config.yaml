# FireWorks' own settings. `hexworks env` adds the paths of this workspace to them.
SORT_FWS: FIFO
PRINT_FW_JSON: false
RAPIDFIRE_SLEEP_SECS: 10
QUEUE_UPDATE_INTERVAL: 1
# Inside this folder, FireWorks reads this file in place of the generated one.
LAUNCHPAD_LOC: ../.hexworks/my_launchpad.yaml
