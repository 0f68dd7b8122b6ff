# The recommended vacancy study, which makes the shipped detector.
name: vacancy
spec:
  _tasks: [{_fw_name: '{{orchestrator.tasks.Plan}}'}]
  _add_launchpad_and_fw_id: true
  _priority: 10
  kind: vacancy
  parameters:
    name: vacancy
    sample_ps: 4
    # The detector ignores a map's scale and smooth background, so it can take the cheapest sheets.
    timestep_fs: 3.125
    stretch: false
    sheets:
      train: {count: 260, rows: 38, columns: 19}
      test: {count: 60, rows: 50, columns: 25}
      train_one: {count: 40, rows: 38, columns: 19, max_defects: 1}
      test_one: {count: 10, rows: 50, columns: 25, max_defects: 1}
      train_pristine: {count: 6, rows: 38, columns: 19, min_defects: 0, max_defects: 0}
      test_pristine: {count: 10, rows: 50, columns: 25, min_defects: 0, max_defects: 0}
      train_long: {count: 3, rows: 38, columns: 19, min_defects: 5, sample_ps: 20}
      test_long: {count: 1, rows: 50, columns: 25, min_defects: 8, sample_ps: 30}
      train_divacancy: {count: 8, rows: 38, columns: 19, min_defects: 3, max_defects: 6, defect: divacancy}
      test_divacancy: {count: 3, rows: 50, columns: 25, min_defects: 5, defect: divacancy}
      test_stone_wales: {count: 3, rows: 50, columns: 25, min_defects: 5, defect: stone-wales}
      test_drum: {count: 4, rows: 50, columns: 23, min_defects: 4, outline: drum}
      test_huge: {count: 1, rows: 150, columns: 68, min_defects: 50, max_defects: 50}
      # Many defects on a sheet are the cheapest labels. Stone-Wales defects often blow up with a longer step.
      train_mixed: {count: 22, rows: 38, columns: 19, min_defects: 11, max_defects: 18, defect: mixed, timestep_fs: 2.5}
      train_stone_wales: {count: 23, rows: 38, columns: 19, min_defects: 6, max_defects: 14, defect: stone-wales, timestep_fs: 2.5}
      test_more_stone_wales: {count: 4, rows: 50, columns: 25, min_defects: 12, max_defects: 12, defect: stone-wales, timestep_fs: 2.5}
      test_more_divacancy: {count: 2, rows: 50, columns: 25, min_defects: 14, max_defects: 14, defect: divacancy}
