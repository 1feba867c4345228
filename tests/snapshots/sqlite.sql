-- ORDERS ALONE. They expire when `placed` is before 1700000000.

-- Find the end of a window, by key and by age
SELECT `orders`.`id` FROM `orders`
  WHERE `orders`.`id` > 10 AND `orders`.`id` <= 12
  ORDER BY `orders`.`id` LIMIT 1 OFFSET 1;
SELECT `orders`.`placed`, `orders`.`id` FROM `orders`
  WHERE ((`orders`.`placed` > 0 AND `orders`.`placed` < 1700000000)) AND `orders`.`placed` >= 1600000000 AND (`orders`.`placed`, `orders`.`id`) > (1600000000, 10)
  ORDER BY `orders`.`placed`, `orders`.`id` LIMIT 1 OFFSET 1;

-- Read a window
SELECT `id`, `customer`, `placed` FROM `orders`
  WHERE `orders`.`id` > 10 AND `orders`.`id` <= 12
  AND CASE
  WHEN ((`orders`.`placed` > 0 AND `orders`.`placed` < 1700000000 AND typeof(`orders`.`placed`) IN ('integer', 'real'))) THEN 1 ELSE 0 END = 1
  ORDER BY `orders`.`id`;

-- Count a window
SELECT _verdict, COUNT(*) FROM (SELECT CASE
  WHEN ((`orders`.`placed` > 0 AND `orders`.`placed` < 1700000000 AND typeof(`orders`.`placed`) IN ('integer', 'real'))) THEN 'x'
  WHEN ((`orders`.`placed` <= 0 OR typeof(`orders`.`placed`) IN ('text', 'blob'))) THEN 'n' ELSE '-' END AS _verdict FROM `orders`
  WHERE `orders`.`id` > 10 AND `orders`.`id` <= 12
  ORDER BY `orders`.`id` LIMIT 2) AS _rows GROUP BY _verdict;

-- Delete an archived batch
DELETE FROM `orders`
  WHERE `orders`.`id` > 10 AND `orders`.`id` <= 12
  AND CASE
  WHEN ((`orders`.`placed` > 0 AND `orders`.`placed` < 1700000000 AND typeof(`orders`.`placed`) IN ('integer', 'real'))) THEN 1 ELSE 0 END = 1
  RETURNING `id`, `customer`, `placed`;

-- Purge a batch
DELETE FROM `orders`
  WHERE `orders`.`id` > 10 AND `orders`.`id` <= 12
  AND CASE
  WHEN ((`orders`.`placed` > 0 AND `orders`.`placed` < 1700000000 AND typeof(`orders`.`placed`) IN ('integer', 'real'))) THEN 1 ELSE 0 END = 1;

-- ORDERS WITH THEIR ITEMS. Refunds reference orders, and customer 7 is on hold.

-- Find the end of a window, by key and by age
SELECT `orders`.`id` FROM `orders`
  WHERE `orders`.`id` > 10 AND `orders`.`id` <= 12
  ORDER BY `orders`.`id` LIMIT 1 OFFSET 1;
SELECT `orders`.`placed`, `orders`.`id` FROM `orders`
  WHERE ((`orders`.`placed` > 0 AND `orders`.`placed` < 1700000000)) AND `orders`.`placed` >= 1600000000 AND (`orders`.`placed`, `orders`.`id`) > (1600000000, 10)
  ORDER BY `orders`.`placed`, `orders`.`id` LIMIT 1 OFFSET 1;

-- Read a window
SELECT `id`, `customer`, `placed` FROM `orders`
  WHERE `orders`.`id` > 10 AND `orders`.`id` <= 12
  AND CASE
  WHEN ((`orders`.`placed` > 0 AND `orders`.`placed` < 1700000000 AND typeof(`orders`.`placed`) IN ('integer', 'real')))
  THEN CASE
  WHEN ((((`orders`.`customer` IN ('7', X'37', 7))))) THEN 0
  WHEN (EXISTS (SELECT 1 FROM `refunds` AS _r
  WHERE `orders`.`id` = _r.`order_id`)) THEN 0 ELSE 1 END ELSE 0 END = 1
  ORDER BY `orders`.`id`;
SELECT _m0.`id`, _m1.`id`, _m1.`order_id` FROM `orders` AS _m0 CROSS JOIN `items` AS _m1 ON _m0.`id` = _m1.`order_id`
  WHERE _m0.`id` IN (11,12);

-- Count a window
SELECT _verdict, COUNT(*) FROM (SELECT CASE
  WHEN ((`orders`.`placed` > 0 AND `orders`.`placed` < 1700000000 AND typeof(`orders`.`placed`) IN ('integer', 'real')))
  THEN CASE
  WHEN ((((`orders`.`customer` IN ('7', X'37', 7))))) THEN 'h'
  WHEN (EXISTS (SELECT 1 FROM `refunds` AS _r
  WHERE `orders`.`id` = _r.`order_id`)) THEN 'r' ELSE 'x' END
  WHEN ((`orders`.`placed` <= 0 OR typeof(`orders`.`placed`) IN ('text', 'blob'))) THEN 'n' ELSE '-' END AS _verdict FROM `orders`
  WHERE `orders`.`id` > 10 AND `orders`.`id` <= 12
  ORDER BY `orders`.`id` LIMIT 2) AS _rows GROUP BY _verdict;

-- Delete an archived batch
SELECT `orders`.`id` FROM `orders`
  WHERE `orders`.`id` IN (11,12)
  ORDER BY `orders`.`id`;
SELECT _m0.`id`, _m1.`id`, _m1.`order_id` FROM `orders` AS _m0 CROSS JOIN `items` AS _m1 ON _m0.`id` = _m1.`order_id`
  WHERE _m0.`id` IN (11,12);
SELECT `id`, `customer`, `placed` FROM `orders`
  WHERE `orders`.`id` IN (11,12)
  AND CASE
  WHEN ((`orders`.`placed` > 0 AND `orders`.`placed` < 1700000000 AND typeof(`orders`.`placed`) IN ('integer', 'real')))
  THEN CASE
  WHEN ((((`orders`.`customer` IN ('7', X'37', 7))))) THEN 0
  WHEN (EXISTS (SELECT 1 FROM `refunds` AS _r
  WHERE `orders`.`id` = _r.`order_id`)) THEN 0 ELSE 1 END ELSE 0 END = 1;
DELETE FROM `items`
  WHERE (`items`.`id`) IN (SELECT _m1.`id` FROM `orders` AS _m0 CROSS JOIN `items` AS _m1 ON _m0.`id` = _m1.`order_id`
  WHERE _m0.`id` IN (11,12));
DELETE FROM `orders`
  WHERE `orders`.`id` IN (11,12);

-- Purge a batch
SELECT `orders`.`id` FROM `orders`
  WHERE `orders`.`id` IN (11,12)
  ORDER BY `orders`.`id`;
SELECT _m0.`id`, _m1.`id`, _m1.`order_id` FROM `orders` AS _m0 CROSS JOIN `items` AS _m1 ON _m0.`id` = _m1.`order_id`
  WHERE _m0.`id` IN (11,12);
SELECT `id`, `customer`, `placed` FROM `orders`
  WHERE `orders`.`id` IN (11,12)
  AND CASE
  WHEN ((`orders`.`placed` > 0 AND `orders`.`placed` < 1700000000 AND typeof(`orders`.`placed`) IN ('integer', 'real')))
  THEN CASE
  WHEN ((((`orders`.`customer` IN ('7', X'37', 7))))) THEN 0
  WHEN (EXISTS (SELECT 1 FROM `refunds` AS _r
  WHERE `orders`.`id` = _r.`order_id`)) THEN 0 ELSE 1 END ELSE 0 END = 1;
DELETE FROM `items`
  WHERE (`items`.`id`) IN (SELECT _m1.`id` FROM `orders` AS _m0 CROSS JOIN `items` AS _m1 ON _m0.`id` = _m1.`order_id`
  WHERE _m0.`id` IN (11,12));
DELETE FROM `orders`
  WHERE `orders`.`id` IN (11,12);
