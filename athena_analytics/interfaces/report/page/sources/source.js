// The data source of all views: the service, or the contents of the report.

import { settings, decompressElement } from "../embedded_data.js";
import { createReportSource } from "./report.js";
import { createServiceSource } from "./service.js";

export const source = settings.live
  ? createServiceSource()
  : createReportSource(await decompressElement("contents").json());
