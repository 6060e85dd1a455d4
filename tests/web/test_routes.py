"""Serving report files. tests/integration/test_web_editing.py covers the forms."""

from tests.helpers.web_server import WebClient


def test_only_report_files_inside_output_directory_are_served(reported_pen):
    output_directory = reported_pen.output_directory
    web_client = WebClient(output_directory)
    (output_directory / "notes.csv").write_text("private")
    (output_directory / "daily" / "2027-01-09.csv").symlink_to(reported_pen.pen_file)
    forbidden_paths = (
        "notes.csv",
        "store/register/settings.json",
        "../pen.toml",
        "daily/..%2f..%2fpen.toml",
        "daily/2027-01-09.csv",
    )
    assert {web_client.get_page(path).status_code for path in forbidden_paths} == {404}
    assert web_client.get_page(key="..").status_code == 404
    daily_csv = "daily/2027-01-02.csv"
    assert web_client.get_page(daily_csv).data == (output_directory / daily_csv).read_bytes()
    report_body = (output_directory / "report.html").read_text().partition("<main>")[2].partition("</main>")[0]
    assert len(report_body) > 1000
    assert report_body in web_client.get_page("report.html").text
