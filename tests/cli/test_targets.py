import astropy.units as u
import pytest

import hmead
from hmead.cli import main
from hmead.models import AV_PER_A
from hmead.tables import read_table


@pytest.fixture(autouse=True)
def working_directory(small_fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small_fit.save("fit.fits")
    (tmp_path / "targets.csv").write_text("l,b,r_sun,Jmag\n180,0,2000,12\n135,-0.7,2000,12\n")


@pytest.mark.parametrize(("source", "reliable"), [("fit", [True, False]), ("map", [False, True])])
def test_deredden_writes_table(source, reliable, capsys):
    hmead.example_map().save("map.fits")
    command = f"deredden {source}.fits targets.csv --column distance=r_sun --survey 2mass -o"
    for output in ("out.fits", "out.fits", "out.csv", "out.vot", "out.tex", "out.tex", "out.ecsv"):
        main([*command.split(), output])
        if output != "out.tex":
            table = read_table(output)
            assert table["reliable"].tolist() == reliable
            assert "2mass_J_dereddened" in table.colnames
    assert "1 flagged: outside the field" in capsys.readouterr().out
    for output in ("targets.csv", "map.fits"):
        with pytest.raises(SystemExit, match=output):
            main([*command.split(), output])


def test_distance_matches_distance_to(small_fit, capsys):
    A_V = AV_PER_A * small_fit.extinction(1500 * u.pc).value.value
    main(f"distance fit.fits --extinction {A_V} --error 0.1 --band V".split())
    assert f"Distance: {small_fit.distance_to(A_V, 0.1, 'A_V')!r}" in capsys.readouterr().out
    main(f"distance fit.fits --nh {2.21e21 * A_V} --error 1e20".split())
    output = capsys.readouterr().out
    assert "Güver & Özel 2009" in output
    assert f"A_V = {A_V:.3f}" in output


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "Give either"),
        ("--extinction 1 --nh 1e21", "Give either"),
        ("--nh 1e21 --band G", "Give either"),
        ("--nh 0.3", "nh must be"),
        ("--extinction nan", "finite"),
    ],
)
def test_distance_rejects_invalid_options(options, cause):
    with pytest.raises(SystemExit, match=cause):
        main(f"distance fit.fits {options}".split())


def test_export_passes_axis_options(monkeypatch):
    figures = []
    monkeypatch.setattr("hmead.results.fit.save_figure", lambda figure, *_: figures.append(figure))
    main(["export", "fit.fits", "--range", "200", "4000", "--log", "-o", "figure.png"])
    assert (figures[0].axes[0].get_xlim(), figures[0].axes[0].get_xscale()) == ((0.2, 4), "log")
