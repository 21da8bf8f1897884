CREATE TABLE orders(id INTEGER PRIMARY KEY, customer TEXT, note TEXT, price REAL);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < @rows)
INSERT INTO orders
SELECT i, 'customer ' || (i * 7919 % 1000), printf('%.*c', i % 200, 'x'), i / 7.0 FROM n;
CREATE INDEX by_customer ON orders(customer);
SELECT count(*), sum(length(notes))
FROM (SELECT group_concat(upper(note) || id) AS notes FROM orders GROUP BY customer);
SELECT count(DISTINCT replace(note, 'x', 'yz') || json_object('id', id % 999)) FROM orders;
DROP TABLE orders;
