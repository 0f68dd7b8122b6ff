from importlib.metadata import entry_points
from pathlib import Path


def init(directory: Path) -> None:
    """Make a workspace. Files that are already there are kept."""
    template = Path(__file__).parents[1] / "template"
    files = {path.relative_to(template): path for path in template.rglob("*") if path.is_file()}
    for point in entry_points(group="hexworks.files"):
        module = point.load()
        files |= {Path("workflows", name): Path(module.__file__).parent / name for name in module.FILES}
    for name, source in files.items():
        if not (target := directory / name).exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(source.read_bytes())
    print(f"{directory} is a workspace. In it, try: hexworks run workflows/demo-vacancy.yaml")
