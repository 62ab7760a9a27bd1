BEGIN TRANSACTION;
CREATE TABLE deepseek_spend_budgets (
	id VARCHAR(64) NOT NULL,
	name TEXT NOT NULL,
	currency VARCHAR(3) NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "deepseek_spend_budgets" VALUES('7c996e081fbe5cb8b846666faddfe44368e8248d3ff2046aa0a06c8ef9444076','acme/2027-01','USD');
CREATE TABLE deepseek_spend_version (
	version INTEGER NOT NULL,
	PRIMARY KEY (version)
);
INSERT INTO "deepseek_spend_version" VALUES(1);
CREATE TABLE deepseek_spend_workers (
	budget_id VARCHAR(64) NOT NULL,
	worker VARCHAR(32) NOT NULL,
	spent DOUBLE NOT NULL,
	reserved DOUBLE NOT NULL,
	progressed_at DOUBLE NOT NULL,
	expires_at DOUBLE NOT NULL,
	PRIMARY KEY (budget_id, worker)
);
INSERT INTO "deepseek_spend_workers" VALUES('7c996e081fbe5cb8b846666faddfe44368e8248d3ff2046aa0a06c8ef9444076','81d10002796e4c04af8e9c49f258ce04',0.01,0.0,1.79852719351672124862e+09,1.79852725353008866308e+09);
COMMIT;
