"""Builds a program in any of the five languages against an installed mx, as a new project would."""

import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SUFFIXES = {"c": ".c", "cpp": ".cc", "python": ".py", "java": ".java", "csharp": ".cs"}
WARNINGS = ["-pedantic", "-Wall", "-Wextra", "-Werror"]

Command = list[str | Path]

CSHARP_PROJECT = """<Project Sdk="Microsoft.NET.Sdk">
  <PropertyGroup>
    <OutputType>Exe</OutputType>
    <TargetFramework>net10.0</TargetFramework>
    <Nullable>enable</Nullable>
    <ImplicitUsings>enable</ImplicitUsings>
    <AnalysisLevel>latest-recommended</AnalysisLevel>
    <TreatWarningsAsErrors>true</TreatWarningsAsErrors>
  </PropertyGroup>
  <ItemGroup><PackageReference Include="MxInfer" Version="*" /></ItemGroup>
</Project>
"""


def run(
    *command: str | Path | int, cwd: Path | None = None, env: dict[str, str] | None = None
) -> str:
    """Gives the standard output of a command that must succeed."""
    result = subprocess.run(
        list(map(str, command)), cwd=cwd, env=environment() | (env or {}), capture_output=True
    )
    assert result.returncode == 0, (result.stdout + result.stderr).decode(errors="replace")
    return result.stdout.decode()


def environment() -> dict[str, str]:
    """Java takes the encoding of its arguments and output from the locale."""
    return os.environ | {"LC_ALL": "C.UTF-8"}


def source_of(folder: Path, name: str, language: str) -> Path:
    stem = name.capitalize() if language in ("java", "csharp") else name
    return folder / (stem + SUFFIXES[language])


@dataclass(frozen=True)
class Installation:
    prefix: Path
    packages: Path
    """Holds the jar and the nupkg."""
    python: Command = field(default_factory=list)

    @classmethod
    def of_build(cls, build: Path, prefix: Path) -> "Installation":
        run("cmake", "--install", build, "--prefix", prefix)
        python: Command = ["env", f"PYTHONPATH={build / 'python'}", sys.executable]
        return cls(prefix, build / "packages", python)

    @property
    def jar(self) -> Path:
        (pom,) = self.packages.glob("mxinfer-*.pom")
        return pom.with_suffix(".jar")

    def build(self, source: Path, folder: Path, *options: str) -> Command:
        """Makes a new project of one source file, and gives the command that runs it."""
        folder.mkdir(parents=True)
        copy = folder / source.name
        copy.write_bytes(source.read_bytes())
        match source.suffix:
            case ".c" | ".cc":
                compiler = ["cc", "-std=c99"] if source.suffix == ".c" else ["c++", "-std=c++20"]
                lib = self.prefix / "lib"
                link = [f"-L{lib}", f"-Wl,-rpath,{lib}", "-lmx", "-pthread"]
                include = f"-I{self.prefix}/include"
                run(*compiler, "-O1", *WARNINGS, *options, include, copy, *link, cwd=folder)
                return [folder / "a.out"]
            case ".java":
                lint = ["-encoding", "UTF-8", "-Xlint:all", "-Werror"]
                run("javac", *lint, "-cp", self.jar, *options, copy)
                return ["java", "-cp", f"{self.jar}:{folder}", source.stem]
            case ".cs":
                (folder / "app.csproj").write_text(CSHARP_PROJECT)
                feed = ["--source", str(self.packages), "--packages", str(folder / ".nuget")]
                release = ["--disable-build-servers", "-c", "Release", "-o", "out"]
                run("dotnet", "build", *release, *feed, *options, cwd=folder)
                return ["dotnet", folder / "out/app.dll"]
            case _:
                return [*self.python, copy]
