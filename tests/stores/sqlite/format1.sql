-- A state file as format 1 wrote it: one run, with the stage `degree`. Never regenerate it.
PRAGMA journal_mode = WAL;
PRAGMA application_id = 1098147905;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE communities (
            community_id TEXT PRIMARY KEY,
            size INTEGER NOT NULL,
            summary TEXT NOT NULL);
INSERT INTO "communities" VALUES('1',4,'{"members":[{"_id":"Tools/mqtt","name":"mqtt","degree":4},{"_id":"Concepts/scenes","name":"scenes","degree":3},{"_id":"Projects/heating","name":"heating","degree":3},{"_id":"Tools/zigbee","name":"zigbee","degree":3}],"bridges":[{"_id":"Tools/mqtt","name":"mqtt","bridge_score":1}]}');
INSERT INTO "communities" VALUES('2',4,'{"members":[{"_id":"Tools/docker","name":"docker","degree":4},{"_id":"Projects/billing","name":"billing","degree":3},{"_id":"Tools/go","name":"go","degree":3},{"_id":"Tools/grpc","name":"grpc","degree":3}],"bridges":[{"_id":"Tools/docker","name":"docker","bridge_score":1}]}');
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "meta" VALUES('next_id','3');
INSERT INTO "meta" VALUES('result','{"id":"20261226T075220-274365af","state":"done","dry_run":false,"backend":"local","fallback_reason":null,"started_at":"2026-12-26T07:52:20.804610Z","finished_at":"2026-12-26T07:52:26.091239Z","vertex_count":8,"edge_count":13,"skipped_edges":0,"community_count":2,"modularity":0.42307692307692313,"largest_share":0.5,"bridge_count":2,"moved":0,"written":8,"removed":0,"converged":true,"timings":{"loading":3.1945,"communities":1.9006,"bridges":0.0043,"running":1.928},"stages":{"degree":{"state":"done","seconds":0.0226,"params":{"direction":"both","weighted":false,"normalized":false},"rounds":null,"converged":true,"summary":{"mean":3.25,"max":4,"top":"Tools/docker"},"error":null}},"warnings":[],"error":null,"peak_memory":null,"activity":null,"backend_details":{"rounds":1},"graph":"/data/graph","selection":{"vertex_collections":["Identities","Concepts","Tools","Projects"],"edge_collections":["MemoryEdges"],"named_graph":null,"relations":[],"min_confidence":null,"weight_attribute":"weight"},"graph_digest":"f9e2bf4e5127e2ca"}');
INSERT INTO "meta" VALUES('totals','{"outcomes":{"done":1},"communities":{"buckets":[0,0,0,1,1,1,1,1,1,1,1,1,1],"count":1,"sum":1.9006},"bridges":{"buckets":[1,1,1,1,1,1,1,1,1,1,1,1,1],"count":1,"sum":0.0043},"last_success":"2026-12-26T07:52:26.110997Z","last_run":{"id":"20261226T075220-274365af","state":"done","dry_run":false,"backend":"local","fallback_reason":null,"started_at":"2026-12-26T07:52:20.804610Z","finished_at":"2026-12-26T07:52:26.110997Z","vertex_count":8,"edge_count":13,"skipped_edges":0,"community_count":2,"modularity":0.42307692307692313,"largest_share":0.5,"bridge_count":2,"moved":0,"written":8,"removed":0,"converged":true,"timings":{"loading":3.1945,"communities":1.9006,"bridges":0.0043,"running":1.928,"storing":0.0546,"total":5.2425},"stages":{"degree":{"state":"done","seconds":0.0226,"params":{"direction":"both","weighted":false,"normalized":false},"rounds":null,"converged":true,"summary":{"mean":3.25,"max":4,"top":"Tools/docker"},"error":null}},"warnings":[],"error":null,"peak_memory":322015232,"activity":null,"backend_details":{"rounds":1},"graph":"/data/graph","selection":{"vertex_collections":["Identities","Concepts","Tools","Projects"],"edge_collections":["MemoryEdges"],"named_graph":null,"relations":[],"min_confidence":null,"weight_attribute":"weight"},"graph_digest":"f9e2bf4e5127e2ca"}}');
CREATE TABLE runs (
            seq INTEGER PRIMARY KEY AUTOINCREMENT,
            id TEXT NOT NULL UNIQUE,
            active INTEGER UNIQUE,
            record TEXT NOT NULL);
INSERT INTO "runs" VALUES(1,'20261226T075220-274365af',NULL,'{"id":"20261226T075220-274365af","state":"done","dry_run":false,"backend":"local","fallback_reason":null,"started_at":"2026-12-26T07:52:20.804610Z","finished_at":"2026-12-26T07:52:26.110997Z","vertex_count":8,"edge_count":13,"skipped_edges":0,"community_count":2,"modularity":0.42307692307692313,"largest_share":0.5,"bridge_count":2,"moved":0,"written":8,"removed":0,"converged":true,"timings":{"loading":3.1945,"communities":1.9006,"bridges":0.0043,"running":1.928,"storing":0.0546,"total":5.2425},"stages":{"degree":{"state":"done","seconds":0.0226,"params":{"direction":"both","weighted":false,"normalized":false},"rounds":null,"converged":true,"summary":{"mean":3.25,"max":4,"top":"Tools/docker"},"error":null}},"warnings":[],"error":null,"peak_memory":322015232,"activity":null,"backend_details":{"rounds":1},"graph":"/data/graph","selection":{"vertex_collections":["Identities","Concepts","Tools","Projects"],"edge_collections":["MemoryEdges"],"named_graph":null,"relations":[],"min_confidence":null,"weight_attribute":"weight"},"graph_digest":"f9e2bf4e5127e2ca"}');
CREATE TABLE stage_values (
            stage TEXT NOT NULL,
            part INTEGER NOT NULL,
            arrow BLOB NOT NULL,
            PRIMARY KEY (stage, part));
INSERT INTO "stage_values" VALUES('degree',0,X'FFFFFFFF180100001000000000000A000C000600050008000A000000000104000C0000000800080000000400080000000400000004000000C0000000740000003C0000000400000060FFFFFF00000102100000001C00000004000000000000000A0000006465677265655F6F757400009CFFFFFF000000014000000094FFFFFF00000102100000001C0000000400000000000000090000006465677265655F696E000000D0FFFFFF0000000140000000C8FFFFFF000001021000000020000000040000000000000006000000646567726565000008000C0008000700080000000000000140000000100014000800060007000C0000001000100000000000011410000000180000000400000000000000030000005F6964000400040004000000FFFFFFFF3801000014000000000000000C0018000600050008000C000C000000000304001C0000005801000000000000000000000C001C001000040008000C000C000000B80000001C00000014000000080000000000000000000000040004000400000009000000000000000000000000000000000000000000000000000000400000000000000040000000000000006A00000000000000B0000000000000000000000000000000B0000000000000002D00000000000000E0000000000000000000000000000000E00000000000000039000000000000002001000000000000000000000000000020010000000000003100000000000000000000000400000008000000000000000000000000000000080000000000000000000000000000000800000000000000000000000000000008000000000000000000000000000000480000000000000004224D186040822900000013000100130F0800131F0800132F0800133B080013430800134D08001357080080630000000000000000000000630000000000000004224D1860408253000000F510436F6E63657074732F7363656E657350726F6A656374732F62696C6C696E671000F20468656174696E67546F6F6C732F646F636B65720C0023676F0800327270630A00426D7174740A00607A696762656500000000000000000000400000000000000004224D186040821600000022030001000C0800120417000F18000950000000000000000000000000400000000000000004224D1860408222000000220300010012020700050800041800040100130109000420008000000000000000000000000000000000000000400000000000000004224D186040821A000000130001001F01080004130318001B0208008003000000000000000000000000000000000000FFFFFFFF00000000');
CREATE TABLE vertices (
            id TEXT PRIMARY KEY,
            name TEXT,
            community_id TEXT,
            bridge_score INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO "vertices" VALUES('Concepts/scenes','scenes','1',0);
INSERT INTO "vertices" VALUES('Projects/billing','billing','2',0);
INSERT INTO "vertices" VALUES('Projects/heating','heating','1',0);
INSERT INTO "vertices" VALUES('Tools/docker','docker','2',1);
INSERT INTO "vertices" VALUES('Tools/go','go','2',0);
INSERT INTO "vertices" VALUES('Tools/grpc','grpc','2',0);
INSERT INTO "vertices" VALUES('Tools/mqtt','mqtt','1',1);
INSERT INTO "vertices" VALUES('Tools/zigbee','zigbee','1',0);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('runs',1);
COMMIT;
