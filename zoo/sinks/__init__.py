"""Where results are written. No sink replaces a file that is not its own, or ends a watch by failing."""

from crowdzoo.sinks.cvat import CvatSink
from crowdzoo.sinks.label_studio import LabelStudioSink
from crowdzoo.sinks.labelme import LabelmeSink
from crowdzoo.sinks.pictures import PictureSink
from crowdzoo.sinks.printed import PrintedSink
from crowdzoo.sinks.spreadsheet import as_spreadsheet_text, csv_line
from crowdzoo.sinks.table import CsvSink

__all__ = [
    "CsvSink",
    "CvatSink",
    "LabelStudioSink",
    "LabelmeSink",
    "PictureSink",
    "PrintedSink",
    "as_spreadsheet_text",
    "csv_line",
]
