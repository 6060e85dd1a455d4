"""Runs the product on a real feeder station's log, with a few seconds of synthetic video on each day."""

import pandas as pd

from tests.helpers.pen_harness import create_marked_pigs
from tests.helpers.synthetic_detections import SyntheticPen


def find_flagged_days(harness, data_directory, first_date, last_date):
    """Return the daily rows with a station alert, named by the farm's animal numbers. `attrs` has the totals."""
    log = pd.read_excel(data_directory / "unmarked-pen/feeder_visits.xlsx", dtype={"RFID": str, "Animal": str})
    log = log[log["Animal"].str.isdecimal() & log["Date_fin"].between(first_date, last_date)]
    log[["Date_fin", "RFID", "Tdebut", "Tfin"]].to_csv(harness.directory / "log.csv", index=False)
    pigs = log.groupby("RFID").agg(name=("Animal", "first"), last_date=("Date_fin", "max")).reset_index()
    pen = SyntheticPen(create_marked_pigs([1.0] * len(pigs)), miss_probability=0, occluded_miss_probability=0)
    for day in log["Date_fin"].unique():
        harness.add_video(pen, 6, day=(day - pd.Timestamp("2027-01-02")).days, hour=23.99)
    names = "".join(f'{pig_id} = "{tag}"\n' for pig_id, tag in enumerate(pigs["RFID"], 1))
    station = 'file = "log.csv"\nzone = "feeder"\ncolumns = { exit_date = "Date_fin", entry = "Tdebut", exit = "Tfin" }'
    zone = "[camera]\nsize_px = [1280, 720]\n[zones_px]\nfeeder = [[0, 0], [9, 0], [9, 9]]"
    harness.write_pen_file(f"pigs = {len(pigs)}", f"[names]\n{names}\n{zone}\n[[stations]]\n{station}")
    harness.write_sheet("events", *(f"{pig.last_date:%Y-%m-%d},left,{pig.RFID}" for pig in pigs.itertuples()))
    results = harness.run()
    daily = results.daily.assign(name=results.daily["name"].map(pigs.set_index("RFID")["name"]))
    flagged = daily[daily["reason"].str.contains("station")]
    flagged.attrs = {"animal_days": len(daily), "episodes": (results.episodes["rule"] == "feeder").sum()}
    return flagged
