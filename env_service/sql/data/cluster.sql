-- Jobs on a shared compute cluster. All of it is made up.

CREATE TABLE teams (
    id INTEGER PRIMARY KEY,
    name TEXT,
    budget INTEGER
);
INSERT INTO teams VALUES
    (1, 'Vision', 17000),
    (2, 'Speech', 31500),
    (3, 'Robotics', 17250),
    (4, 'Genomics', 10750),
    (5, 'Climate', 33000);

CREATE TABLE projects (
    id INTEGER PRIMARY KEY,
    name TEXT,
    team_id INTEGER REFERENCES teams,
    priority TEXT
);
INSERT INTO projects VALUES
    (1, 'atlas', 1, 'high'),
    (2, 'beacon', 2, 'high'),
    (3, 'comet', 3, 'low'),
    (4, 'delta', 1, 'normal'),
    (5, 'ember', 4, 'low'),
    (6, 'fjord', 5, 'normal'),
    (7, 'garnet', 1, 'high'),
    (8, 'helix', 4, 'normal'),
    (9, 'indigo', 2, 'normal');

CREATE TABLE nodes (
    id INTEGER PRIMARY KEY,
    hostname TEXT,
    rack TEXT,
    gpus INTEGER,
    memory_gb INTEGER,
    cost_per_hour REAL
);
INSERT INTO nodes VALUES
    (1, 'node-01', 'B', 8, 1024, 16.5),
    (2, 'node-02', 'C', 4, 512, 11.0),
    (3, 'node-03', 'C', 2, 128, 6.4),
    (4, 'node-04', 'A', 8, 256, 16.7),
    (5, 'node-05', 'C', 0, 1024, 3.0),
    (6, 'node-06', 'C', 4, 128, 10.9),
    (7, 'node-07', 'A', 1, 1024, 5.1),
    (8, 'node-08', 'A', 8, 512, 19.7),
    (9, 'node-09', 'A', 2, 1024, 4.1),
    (10, 'node-10', 'C', 0, 256, 1.0),
    (11, 'node-11', 'B', 4, 1024, 11.5);

CREATE TABLE jobs (
    id INTEGER PRIMARY KEY,
    project_id INTEGER REFERENCES projects,
    node_id INTEGER REFERENCES nodes,
    started_on TEXT,
    hours REAL,
    state TEXT,
    retry_of INTEGER REFERENCES jobs
);
INSERT INTO jobs VALUES
    (101, 7, 1, '2024-01-17', 41.3, 'failed', NULL),
    (102, 6, 4, '2024-01-19', 67.9, 'failed', 101),
    (103, 1, 5, '2024-02-07', 34.1, 'done', 102),
    (104, 6, 5, '2024-02-14', 66.9, 'done', NULL),
    (105, 2, 9, '2024-02-16', 38.9, 'done', NULL),
    (106, 6, 5, '2024-02-17', 10.8, 'failed', NULL),
    (107, 3, 5, '2024-02-18', 55.4, 'done', NULL),
    (108, 4, 6, '2024-02-21', 62.9, 'failed', NULL),
    (109, 3, 4, '2024-02-22', 53.1, 'failed', 108),
    (110, 4, 1, '2024-02-26', 64.5, 'failed', NULL),
    (111, 4, 2, '2024-03-04', 14.2, 'done', 110),
    (112, 8, 7, '2024-03-08', 71.6, 'done', NULL),
    (113, 6, 2, '2024-03-12', 37.2, 'done', NULL),
    (114, 8, 2, '2024-03-13', 46.6, 'failed', NULL),
    (115, 3, 4, '2024-03-16', 58.5, 'failed', 114),
    (116, 2, 9, '2024-03-21', 27.3, 'done', NULL),
    (117, 6, 3, '2024-04-01', 12.8, 'cancelled', NULL),
    (118, 1, 5, '2024-04-02', 70.4, 'done', NULL),
    (119, 4, 6, '2024-04-06', 17.2, 'done', NULL),
    (120, 2, 8, '2024-04-08', 3.5, 'done', NULL),
    (121, 3, 3, '2024-04-12', 31.8, 'cancelled', NULL),
    (122, 7, 1, '2024-04-15', 16.5, 'done', NULL),
    (123, 7, 8, '2024-04-26', 3.6, 'done', NULL),
    (124, 7, 2, '2024-05-11', 58.6, 'done', NULL),
    (125, 3, 6, '2024-05-20', 53.5, 'done', NULL),
    (126, 5, 4, '2024-06-01', 58.4, 'done', NULL),
    (127, 1, 1, '2024-06-07', 69.0, 'cancelled', NULL),
    (128, 3, 7, '2024-06-17', 51.2, 'failed', NULL),
    (129, 2, 8, '2024-06-18', 35.6, 'done', 128),
    (130, 7, 5, '2024-06-18', 50.0, 'done', NULL),
    (131, 7, 7, '2024-06-21', 12.3, 'failed', NULL),
    (132, 2, 9, '2024-06-23', 34.1, 'failed', 131),
    (133, 7, 7, '2024-07-11', 2.7, 'done', 132),
    (134, 1, 5, '2024-07-14', 63.3, 'done', NULL),
    (135, 7, 6, '2024-07-16', 31.5, 'failed', NULL),
    (136, 2, 4, '2024-07-19', 13.0, 'cancelled', 135),
    (137, 8, 4, '2024-07-24', 51.7, 'cancelled', NULL),
    (138, 7, 1, '2024-07-27', 49.0, 'failed', NULL),
    (139, 2, 9, '2024-08-06', 24.7, 'failed', 138),
    (140, 5, 7, '2024-08-10', 24.4, 'done', NULL),
    (141, 6, 9, '2024-08-16', 43.4, 'failed', NULL),
    (142, 3, 4, '2024-08-25', 66.8, 'failed', 141),
    (143, 7, 2, '2024-08-28', 7.6, 'done', NULL),
    (144, 3, 2, '2024-09-04', 55.3, 'failed', NULL),
    (145, 8, 1, '2024-09-18', 30.6, 'done', 144),
    (146, 5, 1, '2024-10-11', 33.5, 'done', NULL),
    (147, 2, 8, '2024-10-15', 46.3, 'cancelled', NULL),
    (148, 7, 3, '2024-10-30', 36.8, 'failed', NULL),
    (149, 4, 1, '2024-11-14', 31.6, 'done', NULL),
    (150, 8, 6, '2024-11-18', 31.8, 'done', NULL),
    (151, 8, 3, '2024-11-23', 48.6, 'done', NULL),
    (152, 4, 5, '2024-11-27', 71.2, 'done', NULL),
    (153, 4, 6, '2024-12-07', 36.5, 'done', NULL),
    (154, 1, 3, '2024-12-12', 65.3, 'failed', NULL),
    (155, 4, 9, '2024-12-19', 65.0, 'done', NULL),
    (156, 4, 1, '2024-12-26', 66.8, 'done', NULL),
    (157, 5, 6, '2024-12-28', 28.3, 'cancelled', NULL);
